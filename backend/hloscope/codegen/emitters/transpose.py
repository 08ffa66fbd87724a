"""The tiled transpose: read in the input's order, turn in shared memory, write in the output's."""

from collections.abc import Iterator, Sequence

from hloscope.codegen.builder import Buffer, KernelBuilder
from hloscope.codegen.emitters.loop import write_outputs
from hloscope.codegen.fused import FusedEmitter
from hloscope.codegen.memory import load, store
from hloscope.codegen.scalar.storage import storage_type
from hloscope.codegen.values import Value, join
from hloscope.indexing.expr import ZERO, Expr, constant, lane
from hloscope.indexing.maps import Bound
from hloscope.planning import tiles
from hloscope.planning.plans import Tiling, TransposePlan, ceil_div

_MOST_IN_FLIGHT = 16


def emit_transpose(plan: TransposePlan, fused: FusedEmitter, outputs: Sequence[Buffer]) -> None:
    k, tiling = fused.k, plan.tiling
    shared = [
        k.shared(storage_type(fused.region[id].shape.dtype), tiling.shared_elements)
        for id, _ in plan.tiled
    ]

    for batch in _items(k, tiles.read_items(tiling)):
        # All of a batch's loads are issued before the first of them is waited for.
        stores = []
        for item, mine in batch:
            coordinates = tiles.read_coordinates(tiling, item)
            point, _ = tiles.place(tiling, k.block, coordinates)
            for element, tile in zip(plan.tiled, shared, strict=True):
                slot = tiles.slot(tiling, coordinates)
                stores.append((tile, slot, fused.value(element, point), [mine]))
        for arguments in stores:
            store(k, *arguments)

    k.barrier()

    for batch in _items(k, tiles.write_items(tiling)):
        for item, mine in batch:
            turned = [_take(k, tiling, tile, item) for tile in shared]
            for across in range(tiling.pack):
                along = lane(tiling.write_width)
                coordinates = tiles.write_coordinates(
                    tiling, item, constant(across), along, k.block
                )
                point, inside = tiles.place(tiling, k.block, coordinates)
                for element, vectors in zip(plan.tiled, turned, strict=True):
                    fused.provide(element, vectors[across])
                write_outputs(fused, fused.region.roots, outputs, point, [mine, *inside])


def _items(k: KernelBuilder, count: int) -> Iterator[list[tuple[Expr, Bound]]]:
    """A thread's share of `count` pieces, in batches, each with the bound that it is its own."""
    threads = k.plan.threads
    steps = ceil_div(count, threads)
    for batch in k.batches(range(steps), min(steps, _MOST_IN_FLIGHT) if threads > 1 else 1):
        items = [step * threads + k.thread for step in batch]
        yield [(k.clamp(item, count), Bound(item, count)) for item in items]


def _take(k: KernelBuilder, tiling: Tiling, tile: Buffer, item: Expr) -> list[Value]:
    """A piece of the tile as `pack` vectors along the output."""
    width, pack = tiling.write_width, tiling.pack

    def vector(across: Expr, along: Expr) -> Value:
        return load(
            k,
            tile,
            tiles.slot(tiling, tiles.write_coordinates(tiling, item, across, along, k.block)),
        )

    if pack == 1:
        return [vector(ZERO, lane(width))]
    rows = [vector(lane(pack), constant(along)) for along in range(width)]
    return _turn([join(rows[first::pack]) for first in range(pack)])


def _turn(vectors: list[Value]) -> list[Value]:
    """Transpose each square block of lanes, by swapping ever larger corners."""
    width, size = vectors[0].lanes, 1
    while size < len(vectors):
        low = [n - size + width if n & size else n for n in range(width)]
        high = [n + width if n & size else n + size for n in range(width)]
        vectors = [
            vectors[row - size].pick(high, vector)
            if row & size
            else vector.pick(low, vectors[row + size])
            for row, vector in enumerate(vectors)
        ]
        size *= 2
    return vectors
