"""The choices that planners leave to a kind of device. `gpu` and `cpu` make them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from hloscope.hardware import Hardware
from hloscope.indexing.expr import Expr
from hloscope.ir import DType, Shape
from hloscope.planning.patterns import StridedRun
from hloscope.planning.plans import LoopPlan, Plan, ReducePlan, Tiling, TopKRound
from hloscope.planning.subgraph import Element, Subgraph, Walk
from hloscope.planning.tiles import Transposition


class ReductionTraffic(NamedTuple):
    """What a reduction kernel reads, as far as it bears on the shape of its launch."""

    width: int  # the widest vector that suits its arrays
    itemsizes: list[int]  # of the arrays that it reads whole; never empty
    row_start: Expr  # the address of a row in the first of them
    reuses: bool  # later sweeps need what an earlier one has loaded


class Heuristics(ABC):
    """Methods with a body describe a device that needs no such tuning."""

    vector_bytes: int
    aligns_vectors: ClassVar[bool]  # a vector access must start on a multiple of its size
    has_atomics: ClassVar[bool]
    prefetches_rows: ClassVar[bool]
    caches_rows: ClassVar[bool]  # a second sweep over a row finds it in a cache
    sort_width: ClassVar[int]
    pointwise_width: ClassVar[int]  # of a while loop that runs in registers
    loop_threads: ClassVar[int]
    max_fused_dot: ClassVar[int] = 0  # multiplications, up to which a kernel beats the library
    max_joined_buffers: ClassVar[float] = math.inf  # of small kernels that share a launch
    gemm_alignment: ClassVar[int] = 1  # bytes that the library wants a leading dimension to have
    gemm_half_types: ClassVar[tuple[DType, ...]] = ()  # that the library accumulates in f32

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def vector_width(self, itemsizes: list[int]) -> int:
        """Elements that give the narrowest array full-width accesses, within the registers."""
        full = self.vector_bytes
        return max(1, min(full // min(itemsizes), 2 * full // max(itemsizes), 16))

    def block_threads(self, items: int) -> int:
        """The threads of a block that has `items` pieces of work to share."""
        return 1

    # The cost model

    def occupancy(self, plan: Plan) -> float:
        """The share of the device that a launch keeps busy."""
        return min(1.0, plan.blocks / self.hardware.cores)

    def read_penalty(self, traffic: float, at: Expr, fastest: Expr, itemsize: int) -> int:
        """How many times slower than the bandwidth `traffic` bytes are read at the address `at`."""
        return 1

    def load_latency(self, plan: Plan, loads: int) -> float:
        """The seconds that one thread waits for its share of `loads`."""
        return 0.0

    def bank_conflict_seconds(self, tiling: Tiling, itemsizes: Iterable[int], size: int) -> float:
        return 0.0

    # Loops and updates

    @abstractmethod
    def loop_plan(
        self, subgraph: Subgraph, walk: Walk, size: int, width: int, breaks: Iterable[int]
    ) -> LoopPlan:
        """A loop over `size` elements, whose addresses jump at multiples of `breaks`."""

    def loop_prefetches(
        self, subgraph: Subgraph, walk: Walk, plan: LoopPlan
    ) -> tuple[Element, ...]:
        return ()

    @abstractmethod
    def ordered_loop(self, loop: LoopPlan, run: int) -> LoopPlan | None:
        """`loop` for windows of `run` updates, where that beats the plain loop in one thread.

        Each position in a window has one thread, which applies all its updates in order.
        """

    # Transposes

    def needs_tile(self, read: list[StridedRun], shape: Shape) -> bool:
        return True

    @staticmethod
    @abstractmethod
    def tiling(t: Transposition, padded: bool) -> Tiling: ...

    def prefetches_tiles(self, size: int) -> bool:
        return False

    # Reductions

    @abstractmethod
    def reduce_launch(self, plan: ReducePlan, traffic: ReductionTraffic) -> ReducePlan:
        """`plan` with its blocks, threads, thread groups and vector width."""

    @abstractmethod
    def worth_keeping(self, subgraph: Subgraph, sweep: Walk) -> list[Element]:
        """The elements of one sweep that later sweeps should not load or compute again."""

    def prefetch_distance(self, shared_bytes: int) -> int:
        """How many rows ahead to prefetch, where a block keeps its row in `shared_bytes`."""
        return 0

    @abstractmethod
    def blocks_to_fill(self, by_rows: bool) -> int:
        """A reduction with fewer blocks than this leaves the device idle."""

    def max_column_length(self, row_bytes: int) -> float:
        """How many rows a column reduction can pass over at full speed."""
        return math.inf

    @abstractmethod
    def partial_count(self, columns: int) -> int:
        """How many thread groups share the rows of a kernel that also reduces their columns."""

    # Sorts and library calls

    def top_k_round(self, candidates: int, group_size: int, width: int) -> TopKRound:
        return TopKRound(candidates, group_size, width)

    def gemm_part(self, batch: int, rows: int, columns: int, products: int) -> tuple[int, int]:
        """The part of one product's result that one block computes."""
        return rows, columns
