"""Running reductions. JAX writes cumsum as a reduce-window as long as its axis."""

from typing import NamedTuple

from hloscope.ir import Instruction, Shape, WindowDim


class Scan(NamedTuple):
    axis: int
    reverse: bool


def running_window(length: int, reverse: bool) -> WindowDim:
    return WindowDim(length, high=length - 1) if reverse else WindowDim(length, low=length - 1)


def scan_of(op: Instruction, operand: Shape) -> Scan | None:
    window = op.attrs.get("window", ())
    axes = [axis for axis, each in enumerate(window) if each != WindowDim(1)]
    if op.opcode != "reduce-window" or len(axes) != 1:
        return None
    scan = Scan(axes[0], window[axes[0]].high > 0)
    return (
        scan if window[scan.axis] == running_window(operand.dims[scan.axis], scan.reverse) else None
    )
