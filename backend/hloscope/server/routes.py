"""The HTTP API. Every route hands its arguments to a view."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from pydantic import Field

from hloscope.advice.trials import Advice
from hloscope.examples import DumpName, Example, dumped_examples, example_dump, examples
from hloscope.ingest.folders import FILE_RULES, FileRule
from hloscope.runs import running
from hloscope.runs.bisection import Bisection, BisectRequest
from hloscope.server import jobs
from hloscope.server.preview import Preview
from hloscope.server.problems import Problem
from hloscope.server.service import Created, Service, StoredModule, json_lines, last_while_connected
from hloscope.server.workspace import Upload
from hloscope.sessions.answers import Form, FusionAnswer, IdleChoice, KernelRow, Registers, StepRow
from hloscope.sessions.variants import Variant
from hloscope.sessions.xla import InstalledXla
from hloscope.views import (
    attention,
    collectives,
    copies,
    input_summary,
    inspection,
    kernels,
    listing,
    memory,
    search,
    summary,
    tiles,
    tiling,
    timeline,
)
from hloscope.views.graph import graphviz
from hloscope.views.graph.model import GraphView, Viewpoint
from hloscope.xla.flags import XlaFlag

router = APIRouter(prefix="/api", responses={"4XX": {"model": Problem}})


async def _service(request: Request) -> Service:
    return cast(Service, request.app.state.service)


Served = Annotated[Service, Depends(_service)]


async def _module(service: Served, id: str) -> StoredModule:
    return await service.module(id)


Module = Annotated[StoredModule, Depends(_module)]
Numbers = Annotated[tuple[int, ...], Query()]

_JSON_LINES = "application/jsonl"
FILE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


@dataclass(frozen=True)
class Draft:
    text: str
    variant: Variant | None = None  # by default the first module, compiled for an H100


@dataclass(frozen=True)
class Renaming:
    name: Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class InputsOf:
    module: str
    file: str


@router.get("/examples")
async def list_examples() -> list[Example]:
    return [*examples(), *dumped_examples()]


@router.get("/examples/{name}", response_class=FileResponse)
async def download_example(name: DumpName) -> Response:
    return Response(example_dump(name), media_type="application/zip")


@router.get("/devices")
async def list_devices(service: Served) -> list[running.DeviceInfo]:
    return await service.devices()


@router.get("/xla")
async def installed_xla(service: Served) -> InstalledXla:
    return await service.installed_xla()


@router.get("/xla/flags")
async def list_xla_flags(service: Served) -> list[XlaFlag]:
    return await service.xla_flags()


@router.get("/file-rules")
async def list_file_rules() -> tuple[FileRule, ...]:
    return FILE_RULES


@router.post("/preview", response_model=Preview)
async def preview(service: Served, request: Request, draft: Draft) -> Any:
    previews = await service.preview(draft.text, draft.variant or Variant(recompile=True))
    return await last_while_connected(request, previews)


@router.get("/modules")
async def list_uploads(service: Served) -> list[Upload]:
    return service.workspace.uploads()


@router.post("/modules", openapi_extra=FILE_BODY)
async def upload(service: Served, request: Request, name: str = "module.hlo") -> jobs.ModuleInfo:
    return await service.upload(name, request.stream())


@router.get("/modules/{id}")
async def describe(module: Module) -> jobs.ModuleInfo:
    return replace(await module.describe(), name=module.about().name)


@router.delete("/modules/{id}", status_code=204)
async def delete(module: Module, undoable: bool = False) -> None:
    module.delete(undoable)


@router.post("/modules/{id}/restore")
async def restore(service: Served, id: str) -> Upload:
    return service.trash.restore(id)


@router.post("/modules/{id}/name")
async def rename(module: Module, renaming: Renaming) -> Upload:
    return module.rename(renaming.name)


@router.post("/modules/{id}/opened")
async def mark_opened(module: Module) -> Upload:
    return module.mark_opened()


@router.post("/modules/{id}/variants", response_model=Created)
async def add_variant(service: Served, request: Request, id: str, variant: Variant) -> Any:
    return await last_while_connected(request, service.add_variant(id, variant))


@router.post("/modules/{id}/variants/stream", response_model=running.Phase | Created)
async def add_variant_with_progress(service: Served, id: str, variant: Variant) -> Response:
    return StreamingResponse(json_lines(service.add_variant(id, variant)), media_type=_JSON_LINES)


@router.get("/modules/{id}/source", response_class=PlainTextResponse)
async def source(module: Module) -> str:
    return await module.view(jobs.source_text)


@router.get("/modules/{id}/steps")
async def steps(module: Module) -> list[StepRow]:
    return [row async for row in module.stream(timeline.step_rows)]


@router.get("/modules/{id}/steps/stream", response_model=StepRow)
async def stream_steps(module: Module) -> Response:
    return StreamingResponse(json_lines(module.follow_steps()), media_type=_JSON_LINES)


@router.get("/modules/{id}/steps/{step}/graph", response_model=GraphView)
async def graph(
    module: Module,
    step: int,
    format: Literal["svg", "dot", "json"] = "svg",
    decision: int | None = None,
    computation: str | None = None,
    scope: Annotated[tuple[str, ...], Query()] = (),
    focus: int | None = None,
    near: bool = False,
    include: Numbers = (),
    toggled: Numbers = (),
) -> GraphView | Response:
    viewpoint = Viewpoint(decision, computation, scope, focus, near, include, toggled)
    if format == "json":
        return await module.view(graphviz.positioned, step, viewpoint)
    draw, media_type = {
        "svg": (graphviz.as_svg, "image/svg+xml"),
        "dot": (graphviz.as_dot, "text/vnd.graphviz"),
    }[format]
    return Response(await module.view(draw, step, viewpoint), media_type=media_type)


@router.get("/modules/{id}/steps/{step}/hlo", response_class=PlainTextResponse)
async def hlo(module: Module, step: int, decision: int | None = None) -> str:
    return await module.view(listing.hlo_text, step, decision)


@router.get("/modules/{id}/steps/{step}/listing")
async def lines(
    module: Module, step: int, decision: int | None = None, diff: bool = False
) -> listing.Listing:
    return await module.view(listing.listing, step, decision, diff)


@router.get("/modules/{id}/steps/{step}/decisions")
async def decisions(
    module: Module,
    step: int,
    start: Annotated[int, Query(ge=0)] = 0,
    count: Annotated[int, Query(ge=0, le=10_000)] = 100,
) -> timeline.DecisionPage:
    return await module.view(timeline.decision_page, step, start, count)


@router.get("/modules/{id}/steps/{step}/search")
async def find(
    module: Module, step: int, q: str, decision: int | None = None, everywhere: bool = False
) -> search.SearchResult:
    return await module.view(search.search, step, decision, q, everywhere)


@router.get("/modules/{id}/steps/{step}/instructions/{instruction}")
async def inspect(
    module: Module,
    step: int,
    instruction: int,
    decision: int | None = None,
    wait: bool = True,
    exact: bool = False,
) -> inspection.Inspection:
    return await module.view(inspection.inspect, step, decision, instruction, wait, exact)


@router.get("/modules/{id}/summary/input")
async def summarize_input(module: Module) -> input_summary.InputSummary:
    return await module.view(input_summary.input_summary)


@router.get("/modules/{id}/summary")
async def summarize(module: Module) -> summary.Summary:
    return await module.finished_view(summary.summary)


@router.get("/modules/{id}/summary/kept")
async def kept_summary(module: Module) -> summary.Summary | None:
    return await module.kept_view(summary.summary)


@router.get("/modules/{id}/advice", response_model=Advice)
async def advice(module: Module, request: Request) -> Any:
    await request.body()  # empty, but unread it would be taken for the disconnection
    return await last_while_connected(request, module.advise())


@router.get("/modules/{id}/copies")
async def list_copies(module: Module) -> list[copies.Copy]:
    return await module.finished_view(copies.copies)


@router.get("/modules/{id}/collectives")
async def list_collectives(module: Module) -> collectives.Collectives:
    return await module.view(collectives.collectives)


@router.get("/modules/{id}/fusion")
async def ask_fusion(module: Module, one: int, other: int) -> FusionAnswer:
    return await module.view(kernels.fusion_answer, one, other)


@router.get("/modules/{id}/fusion/forced")
async def totals_if_forced(module: Module, producer: str, consumer: str) -> summary.Totals:
    return await module.view(kernels.totals_if_forced, producer, consumer)


@router.get("/modules/{id}/idle-choices")
async def idle_choices(module: Module) -> list[IdleChoice]:
    return await module.view(kernels.idle_choices)


@router.get("/modules/{id}/kernels")
async def list_kernels(module: Module) -> list[KernelRow]:
    return await module.finished_view(kernels.kernel_rows)


@router.get("/modules/{id}/instructions/{instruction}/kernel")
async def find_kernel(module: Module, instruction: int) -> int | None:
    return await module.view(kernels.kernel_id, instruction)


@router.get("/modules/{id}/registers")
async def registers(module: Module, kernel: Numbers) -> list[Registers]:
    return await module.view(kernels.registers, kernel)


@router.get("/modules/{id}/kernels/{kernel}/code", response_class=PlainTextResponse)
async def kernel_code(module: Module, kernel: int, form: Form = "ptx") -> str:
    return await module.view(kernels.kernel_code, kernel, form)


@router.get("/modules/{id}/kernels/{kernel}/accesses")
async def accesses(
    module: Module, kernel: int, block: int | None = None
) -> list[tiles.AccessPhase]:
    return await module.view(tiles.access_phases, kernel, block)


@router.get("/modules/{id}/kernels/{kernel}/attention")
async def attention_picture(module: Module, kernel: int) -> attention.AttentionPicture:
    return await module.view(attention.attention_picture, kernel)


@router.get("/modules/{id}/kernels/{kernel}/tiling")
async def explain_tiling(module: Module, kernel: int) -> tiling.TilingNotes | None:
    return await module.view(tiling.tiling_notes, kernel)


@router.get("/modules/{id}/memory")
async def memory_use(module: Module) -> memory.Memory:
    return await module.finished_view(memory.memory)


@router.get("/modules/{id}/memory/{moment}")
async def live_buffers(module: Module, moment: int, hide_given: bool = False) -> memory.LiveSet:
    return await module.view(memory.live_at, moment, not hide_given)


@router.get("/modules/{id}/interface")
async def interface(module: Module) -> running.Interface:
    return await module.view(running.interface)


@router.post("/modules/{id}/inputs", openapi_extra=FILE_BODY)
async def add_inputs(module: Module, request: Request) -> Created:
    return Created(await module.add_inputs(request.stream()))


@router.post("/modules/{id}/inputs/copy")
async def copy_inputs(service: Served, module: Module, source: InputsOf) -> Created:
    return Created(await module.copy_inputs(await service.module(source.module), source.file))


@router.post("/modules/{id}/runs", response_model=running.RunReport)
async def run(module: Module, request: Request, wanted: running.RunRequest) -> Any:
    return await last_while_connected(request, module.run(wanted))


@router.post("/modules/{id}/runs/stream", response_model=running.Phase | running.RunReport)
async def stream_run(module: Module, wanted: running.RunRequest) -> Response:
    return StreamingResponse(json_lines(module.run(wanted)), media_type=_JSON_LINES)


@router.post("/modules/{id}/bisect", response_model=Bisection)
async def bisect(module: Module, request: Request, wanted: BisectRequest) -> Any:
    return await last_while_connected(request, module.bisect(wanted))


@router.post("/modules/{id}/bisect/stream", response_model=running.Phase | Bisection)
async def stream_bisect(module: Module, wanted: BisectRequest) -> Response:
    return StreamingResponse(json_lines(module.bisect(wanted)), media_type=_JSON_LINES)


@router.get("/modules/{id}/runs/{run}", response_class=FileResponse)
async def results(module: Module, run: str) -> Response:
    return FileResponse(module.results(run), filename="results.npz")
