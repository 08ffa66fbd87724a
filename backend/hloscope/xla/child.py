"""What runs beside JAX, in a process of its own: XLA aborts and hangs on some modules."""

import re
import statistics
import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hloscope.cards import CARDS
from hloscope.ir import Array
from hloscope.xla import targets
from hloscope.xla.job import EntryArray, XlaJob

_TIMING_SECONDS = 0.2
_MOST_TIMINGS = 50


class XlaRun(NamedTuple):
    results: list[Array]
    compile_seconds: float
    seconds: float  # the median of several runs
    device: str
    dropped_flags: Sequence[str] = ()  # a dump's, which this XLA refused


def warm_up() -> None:
    """Loads what every compilation needs."""
    targets.devices("h100" if targets.has_gpu_compiler() else "cpu")
    import_module("jax._src.compiler")


def dump(job: XlaJob, folder: Path | None, passes: str) -> float:
    """Compile, with a dump of the `passes` that match. Gives the seconds that XLA took."""
    options = {"xla_dump_to": str(folder), "xla_dump_hlo_as_text": "true"} if folder else {}
    if passes:
        emitter = targets.dumped_emitter(is_cpu=job.target == "cpu")
        options |= {"xla_dump_hlo_pass_re": passes, "xla_dump_emitter_re": emitter}
    devices, began = _devices(job), time.perf_counter()
    _compiled(job, devices, options)
    return time.perf_counter() - began


def run(job: XlaJob, inputs: Sequence[Array], is_stacked: bool) -> XlaRun:
    """Inputs and results are whole arrays or, if `is_stacked`, have a leading device axis."""
    jax = import_module("jax")
    import_module("jaxlib.lapack").prepare_lapack_call("getrf", np.float32)  # registers all of it
    devices, began = _devices(job), time.perf_counter()
    executable = _compiled(job, devices, {})
    compile_seconds = time.perf_counter() - began
    # Each device's own array passes for a replicated one, since JAX takes no manual sharding.
    given = _shardings(
        devices, None if is_stacked else executable.get_parameter_shardings(), len(inputs)
    )
    wanted = _shardings(devices, executable.get_output_shardings(), len(job.results))
    timings: list[float] = []
    placed = partial(_placed_on_each, devices) if is_stacked else _placed
    with jax.enable_x64():
        while len(timings) < 2 or (sum(timings) < _TIMING_SECONDS and len(timings) < _MOST_TIMINGS):
            # Afresh each time, since a run consumes what is donated.
            arrays = jax.block_until_ready(list(map(placed, inputs, job.parameters, given)))
            began = time.perf_counter()
            shards = executable.execute_sharded(arrays).disassemble_into_single_device_arrays()
            jax.block_until_ready(shards)
            timings.append(time.perf_counter() - began)
        results = list(map(np.stack, shards) if is_stacked else map(_joined, shards, wanted))
    return XlaRun(results, compile_seconds, statistics.median(timings[1:]), devices[0].device_kind)


def _devices(job: XlaJob) -> list[Any]:
    return targets.devices(job.target, job.devices, job.target_config)


def _compiled(job: XlaJob, devices: list[Any], dumping: dict[str, str]) -> Any:
    from jax._src import compiler
    from jax._src.interpreters import mlir

    flags = targets.compiler_options(job.target) | dict(job.flags) | dumping
    options = compiler.get_compile_options(
        num_replicas=job.replicas,
        num_partitions=job.partitions,
        device_assignment=np.reshape([each.id for each in devices], (job.replicas, job.partitions)),
        env_options_overrides={name: _typed(str(value)) for name, value in flags.items()},
    )
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = job.partitions > 1, job.uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = list(job.propagation[0])
    build.allow_spmd_sharding_propagation_to_output = list(job.propagation[1])
    client = devices[0].client
    compile = client.compile if job.target in CARDS else client.compile_and_load
    with mlir.make_ir_context():
        listed = import_module("jaxlib._jax").DeviceList(tuple(devices))
        return compile(_stablehlo(job), listed, options)


def _typed(value: str) -> bool | str:
    """XLA reads numbers and enums from text, but wants booleans capitalised."""
    return {"true": True, "false": False}.get(value.lower(), value)


def _stablehlo(job: XlaJob) -> Any:
    """With the entry's layouts and donations in the attributes by which JAX passes them."""
    _jax, ir = import_module("jaxlib._jax"), import_module("jaxlib.mlir.ir")
    xla = import_module("jaxlib._hlo") if find_spec("jaxlib._hlo") else _jax  # older: one module
    proto = xla.hlo_module_from_text(job.text).as_serialized_hlo_module_proto()
    module = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(proto))
    if "ragged-dot(" in job.text:
        text = module.operation.get_asm(enable_debug_info=True)
        module = ir.Module.parse(_with_chlo_ragged_dots(text))
    header, i32 = module.operation.attributes, ir.IntegerType.get_signless(32)
    for name in [header[n].name for n in range(len(header))]:
        if name.startswith(("mhlo.xla_entry_computation_", "mhlo.input_output_alias")):
            del header[name]
    header["mhlo.num_partitions"] = ir.IntegerAttr.get(i32, job.partitions)
    header["mhlo.num_replicas"] = ir.IntegerAttr.get(i32, job.replicas)

    def described(array: EntryArray, before: Any) -> Any:
        attributes = {each.name: each.attr for each in before}
        if array.layout:
            attributes["mhlo.layout_mode"] = ir.StringAttr.get(array.layout)
        if array.is_on_host:
            attributes["mhlo.memory_kind"] = ir.StringAttr.get("pinned_host")
        if array.alias is not None:
            attributes["tf.aliasing_output"] = ir.IntegerAttr.get(i32, array.alias)
        elif array.is_donated:
            attributes["jax.buffer_donor"] = ir.BoolAttr.get(True)
        return ir.DictAttr.get(attributes)

    main = ir.SymbolTable(module.operation)["main"].attributes
    for name, arrays in ("arg_attrs", job.parameters), ("res_attrs", job.results):
        before = list(main[name]) if name in main else [()] * len(arrays)
        main[name] = ir.ArrayAttr.get(list(map(described, arrays, before)))
    return module


def _with_chlo_ragged_dots(text: str) -> str:
    """StableHLO has none, and XLA takes them back only in the dialect in which JAX gives them."""

    def respelled(op: re.Match[str]) -> str:
        flat = re.sub(r"dot_dimension_numbers = #mhlo\.dot<([^>]*)>", r"\1", op[0])
        return re.sub(r"mhlo(?=\.ragged_dot|<precision)", "chlo", flat)

    return re.sub(r'"mhlo\.ragged_dot"\(.*?\}>', respelled, text)


def _shardings(devices: list[Any], written: list[Any] | None, count: int) -> list[Any]:
    from jax._src.sharding_impls import GSPMDSharding

    if not written:
        return [GSPMDSharding.get_replicated(devices)] * count
    return [GSPMDSharding(devices, each) for each in written]


def _placed(array: Array, parameter: EntryArray, sharding: Any) -> Any:
    import jax
    from jax.experimental.layout import Format, Layout

    order = tuple(int(axis) for axis in reversed(parameter.layout.strip("{}").split(",")) if axis)
    if order == tuple(sorted(order)):
        return jax.device_put(array, sharding, may_alias=False)
    return jax.device_put(array, Format(Layout(order), sharding))


def _placed_on_each(
    devices: list[Any], stacked: Array, parameter: EntryArray, sharding: Any
) -> Any:
    import jax

    alone = map(jax.sharding.SingleDeviceSharding, devices)
    parts = [_placed(part, parameter, each) for part, each in zip(stacked, alone, strict=True)]
    return jax.make_array_from_single_device_arrays(stacked.shape[1:], sharding, parts)


def _joined(shards: list[Any], sharding: Any) -> Array:
    """The whole array, from each device's part."""
    import jax

    tiles = sharding._hlo_sharding.tile_assignment_dimensions()
    tiles = [1] * shards[0].ndim if sharding.is_fully_replicated else tiles
    dims = tuple(n * count for n, count in zip(shards[0].shape, tiles, strict=False))
    return np.asarray(jax.make_array_from_single_device_arrays(dims, sharding, shards))
