"""Sorts the files of an `--xla_dump_to` folder into modules and their stages, by name alone."""

import re
from functools import partial
from typing import NamedTuple

from hloscope.ingest.files import File
from hloscope.ingest.forms import Found, modules_in
from hloscope.ir import Module

_DUMPED = re.compile(
    r"(?:(?P<run>.*)/)?(?:[0-9]+\.)?module_(?P<number>[0-9]{1,18})\.(?P<rest>[^/]*)"
)
_FORMAT = r"\.(?P<format>txt|hlo\.pb|pb|hlo)"
# A module's name may hold dots, and is dropped from a file name that would be too long.
_WHOLE = re.compile(
    rf"(?:(?P<name>.*)\.)?(?:(?P<before>before_optimizations)|[^.]*after_optimizations){_FORMAT}"
)
_DEVICE = re.compile(r"(?:^|\.)(?:sm_[0-9]+)$")  # the first half of `sm_9.0_gpu_`
_BETWEEN = re.compile(
    rf"(?:(?P<name>.*?)\.)??(?P<step>[0-9]{{4,9}})\.(?P<title>[^0-9].*?){_FORMAT}"
)
_PASS = re.compile(r"(?:^|\.)after_(.*?)\.before_")
_FIRST, _LAST = -1, 10**9


class _Stage(NamedTuple):
    module: tuple[
        int, str, str
    ]  # number, run and name: processes that share a folder repeat numbers
    step: int
    title: str
    is_proto: bool
    file: File


def is_dumped(file: File) -> bool:
    return bool(_DUMPED.fullmatch(file.name))


def modules_of(files: list[File]) -> list[Found]:
    """For each module its first stage, which lists all of them, and then its optimised one."""
    groups: dict[tuple[int, str, str], dict[tuple[int, str], _Stage]] = {}
    stages = sorted(filter(None, map(_stage, files)), key=lambda stage: stage[:4])
    for stage in stages:
        groups.setdefault(stage.module, {}).setdefault((stage.step, stage.title), stage)
    runs = {run for _, run, _ in groups}
    found = []
    for group in groups.values():
        each = tuple(_found(stage, len(runs) > 1) for stage in group.values())
        found.append(each[0]._replace(stages=each))
        if len(each) > 1 and max(group)[0] == _LAST:
            found.append(each[-1])
    return found


def _stage(file: File) -> _Stage | None:
    dumped = _DUMPED.fullmatch(file.name)
    if dumped is None:
        return None
    # `0012.pipeline.after_x.before_optimizations.txt` would be a stage between passes.
    between = _BETWEEN.fullmatch(dumped["rest"])
    after_pass = _PASS.search(between["title"]) if between else None
    whole = None if after_pass else _WHOLE.fullmatch(dumped["rest"])
    if whole:
        match, name = whole, _DEVICE.sub("", whole["name"] or "")
        step, title = (_FIRST, "before") if whole["before"] else (_LAST, "after")
        title += " optimizations"
    elif between and "after_optimizations" not in between["title"]:
        match, name, step = between, between["name"] or "", int(between["step"])
        title = f"step {step}, " + (f"after {after_pass[1]}" if after_pass else between["title"])
    else:
        return None
    module = (int(dumped["number"]), dumped["run"] or "", name)
    return _Stage(module, step, title, match["format"].endswith("pb"), file)


def _found(stage: _Stage, show_run: bool) -> Found:
    number, run, name = stage.module
    name = name or f"module_{number:04}"
    place = f"{run}: " if show_run and run else ""
    label = f"{place}{name} (module {number}), {stage.title}"
    return Found(name, label, stage.file.size, partial(_load, stage.file))


def _load(file: File) -> Module:
    return modules_in(file)[0].load()
