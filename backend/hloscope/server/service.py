"""What routes can ask for: the workspace and the workers, put together."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from starlette.requests import ClientDisconnect, Request

from hloscope import labels
from hloscope.advice.trials import Advice
from hloscope.hardware import Hardware
from hloscope.inputs.files import remove_unfinished
from hloscope.runs import running
from hloscope.runs.bisection import Bisection, BisectRequest
from hloscope.server import jobs
from hloscope.server.measurements import keep_profile
from hloscope.server.preview import Preview, preview
from hloscope.server.problems import Problem, Refusal
from hloscope.server.process import Limits
from hloscope.server.trash import Trash
from hloscope.server.workers import Workers
from hloscope.server.workspace import Stored, Upload, Workspace
from hloscope.sessions.answers import StepRow
from hloscope.sessions.session import Session
from hloscope.sessions.variants import Variant
from hloscope.sessions.xla import InstalledXla
from hloscope.views.timeline import traced_step_rows
from hloscope.xla.flags import XlaFlag, known_flags

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MAX_NAME = 120


@dataclass(frozen=True)
class Created:
    id: str


class Service:
    def __init__(self, home: Path, limits: Limits) -> None:
        self.workspace = Workspace(home)
        self.trash = Trash(self.workspace)
        self.workers = Workers(limits)
        self._devices: list[running.DeviceInfo] | None = None

    async def upload(self, name: str, chunks: AsyncIterable[bytes]) -> jobs.ModuleInfo:
        """Keeps the file only if a module in it parses. `name` defaults to that module's."""
        stored = await self.workspace.receive(labels.clip(name, _MAX_NAME) or "the paste", chunks)
        try:
            info = await StoredModule(self, stored, stored.upload).describe()
            upload = self.workspace.publish(
                stored if name else stored._replace(name=labels.clip(info.module, _MAX_NAME))
            )
        finally:
            self.workspace.discard(stored)
        return replace(info, name=upload.name)

    async def module(self, id: str) -> "StoredModule":
        stored = self.workspace.find(id)
        if stored.counts_numbers and stored.variant.choice:
            stored = await self.workers.viewer(stored.upload).call(jobs.migrated, stored)
        return StoredModule(self, await self._with_gpu(stored), id)

    async def add_variant(
        self, id: str, variant: Variant
    ) -> AsyncGenerator[running.Phase | Created]:
        stored = await self._with_gpu(self.workspace.find(id)._replace(variant=variant))
        if variant.compiler == "xla":
            viewer = self.workers.viewer(stored.upload)
            async with aclosing(viewer.stream(jobs.compile_with_xla, stored)) as phases:
                async for phase in phases:
                    yield phase
        await StoredModule(self, stored, "").describe()  # refuses choices that do not fit
        yield Created(self.workspace.add_variant(stored))

    async def installed_xla(self) -> InstalledXla:
        return cast(InstalledXla, await self.workers.viewer("preview").call(jobs.installed_xla))

    async def xla_flags(self) -> list[XlaFlag]:
        return cast(list[XlaFlag], await self.workers.viewer("preview").call(known_flags))

    async def preview(self, text: str, variant: Variant) -> AsyncGenerator[Preview | None]:
        gpu = await self._gpu_for(variant)
        return self.workers.viewer("preview").stream(preview, text, variant, gpu)

    async def devices(self) -> list[running.DeviceInfo]:
        if self._devices is None:
            self._devices = await self.workers.probe(running.devices)
        return self._devices

    async def _with_gpu(self, stored: Stored) -> Stored:
        return stored._replace(gpu=await self._gpu_for(stored.variant))

    async def _gpu_for(self, variant: Variant) -> Hardware | None:
        if variant.target != "gpu" or variant.compiler == "xla":
            return None
        gpu = next(each for each in await self.devices() if each.name == "gpu")
        if gpu.hardware is None:
            raise Refusal(Problem("device", gpu.description))
        return gpu.hardware


class StoredModule:
    def __init__(self, service: Service, stored: Stored, id: str) -> None:
        self._workspace = service.workspace
        self._trash = service.trash
        self._workers = service.workers
        self._viewer = service.workers.viewer(stored.upload)
        self._stored = stored
        self._id = id

    async def describe(self) -> jobs.ModuleInfo:
        info = await self._viewer.call(jobs.describe, self._stored, self._id)
        return cast(jobs.ModuleInfo, info)

    async def view(
        self,
        function: Callable[Concatenate[Session, Arguments], Result],
        *args: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """`function(session, *args)`, computed in the worker that holds this module."""
        return cast(Result, await self._viewer.call(jobs.view, self._stored, function, *args))

    async def finished_view(self, function: Callable[[Session], Result]) -> Result:
        """A view that waits for all passes. It is kept on disk."""
        return cast(Result, await self._viewer.call(jobs.finished_view, self._stored, function))

    async def kept_view(self, function: Callable[[Session], Result]) -> Result | None:
        """A `finished_view`, if that waits for nothing."""
        return cast(Result | None, await self._viewer.call(jobs.kept_view, self._stored, function))

    async def view_with(
        self,
        other: "StoredModule",
        function: Callable[Concatenate[Session, Session, Arguments], Result],
        *args: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """`function(session, other's session, *args)`, computed in this module's worker."""
        pair = self._stored, other._stored
        return cast(Result, await self._viewer.call(jobs.view_both, *pair, function, *args))

    async def view_file(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(all the modules of the upload, *args)`."""
        return cast(Result, await self._viewer.call(jobs.view_file, self._stored, function, *args))

    def stream(self, function: Callable[[Session], Iterator[Result]]) -> AsyncGenerator[Result]:
        return self._viewer.stream(jobs.view, self._stored, function)

    async def follow_steps(self) -> AsyncGenerator[StepRow]:
        """For a user who is about to step through them."""
        async with aclosing(self.stream(traced_step_rows)) as rows:
            async for row in rows:
                yield row
        await self._viewer.start_in_background(jobs.prepare_graphs, self._stored)

    def advise(self) -> AsyncGenerator[str | Advice]:
        return self._viewer.stream(jobs.advise, self._stored)

    def about(self) -> Upload:
        return self._workspace.about(self._stored.upload)

    def rename(self, name: str) -> Upload:
        return self._workspace.rename(self._stored, labels.clip(name, _MAX_NAME))

    def mark_opened(self) -> Upload:
        return self._workspace.mark_opened(self._stored)

    def delete(self, undoable: bool) -> None:
        if undoable:
            self._trash.add(self._stored)
        else:
            self._trash.release(self._stored.upload)  # it may have been uploaded again since
            self._workspace.delete(self._stored)

    async def copy_inputs(self, source: "StoredModule", id: str) -> str:
        copy = self._workspace.copy_inputs
        return await asyncio.to_thread(copy, source._stored, id, self._stored)

    async def add_inputs(self, chunks: AsyncIterable[bytes]) -> str:
        return await self._workspace.add_inputs(self._stored, chunks)

    async def add_profile(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        """Keeps it only if it is of this module."""
        file = await self._workspace.add_profile(self._stored, chunks)
        try:
            await self.view(keep_profile, file, labels.clip(name, _MAX_NAME))
        except BaseException:
            file.unlink(missing_ok=True)
            raise

    def run(self, request: running.RunRequest) -> AsyncGenerator[running.Phase | running.RunReport]:
        return self._in_runner(jobs.run, request)

    def bisect(self, request: BisectRequest) -> AsyncGenerator[running.Phase | Bisection]:
        return self._in_runner(jobs.bisect, request)

    def _in_runner(
        self, job: Callable[..., Any], request: running.RunRequest | BisectRequest
    ) -> AsyncGenerator[Any]:
        files = [self._workspace.file(self._stored, "inputs", id) for id in request.files]
        output = self._workspace.new_file(self._stored, "runs")
        runs = _tidied(self._workers.run(job, self._stored, request, files, output), output)
        if ahead := self._workers.runner.queued:
            return _after(
                running.Phase(f"Waiting for {labels.counted(ahead, 'earlier run')}"), runs
            )
        return runs

    def results(self, run: str) -> Path:
        return self._workspace.file(self._stored, "runs", run)


async def _tidied(events: AsyncGenerator[Any], output: Path) -> AsyncGenerator[Any]:
    """A run that is cancelled or over a limit is killed, perhaps while it writes its results."""
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    finally:
        remove_unfinished(output)


async def _after(first: Any, rest: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async with aclosing(rest):
        yield first
        async for item in rest:
            yield item


async def json_lines(items: AsyncGenerator[Any]) -> AsyncGenerator[str]:
    """The status is sent before the first item, so a failure becomes the last line."""
    try:
        async with aclosing(items):
            async for item in items:
                yield json.dumps(asdict(item)) + "\n"
    except Refusal as refusal:
        yield json.dumps({"problem": asdict(refusal.problem)}) + "\n"


async def last_while_connected(request: Request, items: AsyncGenerator[Any]) -> Any:
    """The last item. If the client hangs up first, the work is given up."""

    async def drain() -> Any:
        return [item async for item in items][-1]

    # The body has been read, so the next message can only be the disconnection.
    work, hang_up = asyncio.ensure_future(drain()), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        hang_up.cancel()
