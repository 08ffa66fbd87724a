"""Rewrites custom calls, and ops that have no kernel, in terms of the ops that have one."""

from hloscope.passes import editing, inline
from hloscope.passes.context import Context
from hloscope.passes.expand import (  # noqa: F401  (each adds its rules)
    convolution,
    fft,
    linalg,
    reducers,
    scans,
    simple,
    sorting,
)
from hloscope.passes.expand.shard_map import SHARD_MAPS
from hloscope.passes.rewriter import Rewriter
from hloscope.passes.rules import CUSTOM_CALLS, EXPANSIONS


def raise_custom_calls(rewriter: Rewriter, context: Context) -> None:
    SHARD_MAPS.apply(rewriter, rewriter.module.reachable(), context.hardware)
    CUSTOM_CALLS.apply(rewriter, rewriter.module.reachable(), context.hardware)
    editing.remove_unreachable(rewriter)


def expand(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    EXPANSIONS.apply(rewriter, module.reachable(), context.hardware)
    editing.remove_unreachable(rewriter)
    # Scans, and reducers that run in a loop, leave calls behind.
    if any(body.with_opcode({"call"}) for body in module.reachable()):
        inline.run(rewriter, context)
