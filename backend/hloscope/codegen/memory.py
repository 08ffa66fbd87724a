"""Loads and stores at symbolic addresses, as wide as the address allows.

A load whose address may leave its buffer is clamped into it. Its value is then meaningless, and
whoever asked for it selects it away. So loads need no masks, and a cached one is valid anywhere.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from hloscope.codegen.builder import WIDEST, KernelBuilder, MemRef
from hloscope.codegen.function import Cell, bytes_of
from hloscope.codegen.values import Value, join, mangled
from hloscope.indexing.expr import LANE, ZERO, Expr, lane, lookups_in
from hloscope.indexing.lanes import two_runs, undivided
from hloscope.indexing.maps import Bound
from hloscope.planning.patterns import MAX_PICKED_STRIDE


@lru_cache(maxsize=1 << 12)
def run_start(address: Expr) -> Expr | None:
    """The first address of a vector whose lanes are neighbours in memory; else None."""
    varying, start = address.partition(lambda atom: atom.lanes > 1)
    return start if varying.terms and varying is lane(address.lanes) else None


@lru_cache(maxsize=1 << 12)
def _reversal(address: Expr) -> dict[str, Expr] | None:
    """The substitution that reverses a vector's lanes, if it runs backwards through memory."""
    lanes = address.lanes
    return {LANE: lanes - 1 - lane(lanes)} if lanes > 1 and run_start(address * -1) else None


def load(k: KernelBuilder, buffer: MemRef, address: Expr) -> Value:
    lanes = address.lanes
    if reversal := _reversal(address):
        return load(k, buffer, address.substitute(reversal)).pick(range(lanes)[::-1])
    start = address if lanes == 1 else run_start(address)
    if start is None and (runs := two_runs(address)) and runs.along is ZERO:
        before, after = load(k, buffer, runs.before), load(k, buffer, runs.after)
        return k.in_first_run(runs).select(before, after)
    if start is None:
        return _every_nth(k, buffer, address) or _gather(k, buffer, address)
    if not buffer.size:
        return k.constant(buffer.type, 0, lanes)
    piece = _piece(k, buffer, start, lanes)
    is_narrow = lanes in (8, 16) and lanes * bytes_of(buffer.type) <= WIDEST
    if piece * 4 < lanes and is_narrow and not buffer.shared:
        return _shifted(k, buffer, start, lanes)
    size = buffer.readable if piece > 1 and k.aligned_access else buffer.size
    if address.within(size):
        return join([_read(k, buffer, start + n, piece) for n in range(0, lanes, piece)])
    if size % piece == 0 and start.alignment % piece == 0:
        # Each piece is wholly inside or wholly outside.
        starts = [k.clamp((start + n) // piece, size // piece) for n in range(0, lanes, piece)]
        return join([_read(k, buffer, each * piece, piece) for each in starts])
    result = Cell(k, buffer.type, lanes)
    inside = k.holds([Bound(start, max(0, buffer.size - lanes + 1))])
    assert inside is not None
    with k.when(inside):
        result.set(join([_read(k, buffer, start + n, piece) for n in range(0, lanes, piece)]))
    with k.when(~inside):
        result.set((_gather if k.aligned_access else _masked)(k, buffer, address))
    return result.get()


def _masked(k: KernelBuilder, buffer: MemRef, address: Expr) -> Value:
    """The lanes of a run that lie inside the buffer, and zeros for the others."""
    lanes, mask = address.lanes, k.holds([Bound(address, buffer.size)])
    assert mask is not None
    pointer = _pointer(k, buffer, address - lane(lanes), lanes, writes=False)
    intrinsic = f"llvm.masked.load.{mangled(buffer.type, lanes)}.p0"
    zeros = k.constant(buffer.type, 0, lanes)
    return k.call(intrinsic, buffer.type, pointer, mask.splat(lanes), zeros, lanes=lanes)


def _shifted(k: KernelBuilder, buffer: MemRef, start: Expr, lanes: int) -> Value:
    """Many narrow elements off a boundary: the two aligned vectors around them, shifted down."""
    first, skipped = divmod(start, lanes)
    around = join([load(k, buffer, (first + n) * lanes + lane(lanes)) for n in (0, 1)])
    bits, count = k.index(skipped, "i32") * around.bits, lanes * around.bits // 32
    vector = around.bitcast("i32", 2 * count)
    words, by = [vector[n] for n in range(2 * count)], count // 2
    while by:
        moves = (bits & (32 * by)).ne(0)
        words = [moves.select(words[n + by], words[n]) for n in range(count + by)]
        by //= 2
    shifted = [words[n + 1].intrinsic("fshr", words[n], bits) for n in range(count)]
    return join(shifted).bitcast(buffer.type, lanes)


def _piece(k: KernelBuilder, buffer: MemRef, start: Expr, lanes: int) -> int:
    """How many of `lanes` neighbours one access can take."""
    if not k.aligned_access:
        return lanes
    if lanes & (lanes - 1):
        return 1
    return math.gcd(lanes, start.alignment, WIDEST // bytes_of(buffer.type))


def _alignment(buffer: MemRef, start: Expr, lanes: int) -> int:
    itemsize = bytes_of(buffer.type)
    return math.gcd(start.alignment * itemsize, lanes * itemsize, WIDEST)


def _pointer(k: KernelBuilder, buffer: MemRef, start: Expr, lanes: int, writes: bool) -> Value:
    # With the constant added last, neighbouring accesses share all their arithmetic.
    base = start - start.offset
    offset = k.index(base, k.address_type).resize("i64", signed=base.low < 0)
    offset = offset + start.offset if start.offset else offset
    return k.address(buffer, offset, lanes, _alignment(buffer, start, lanes), writes)


def _fetch(k: KernelBuilder, buffer: MemRef, pointer: Value, lanes: int, align: int) -> Value:
    return k.read(pointer, buffer.type, lanes, align, ", !invariant.load !0" * buffer.invariant)


def _read(k: KernelBuilder, buffer: MemRef, start: Expr, lanes: int) -> Value:
    pointer = _pointer(k, buffer, start, lanes, writes=False)
    return _fetch(k, buffer, pointer, lanes, _alignment(buffer, start, lanes))


def _lane_addresses(k: KernelBuilder, address: Expr) -> list[Expr]:
    varying, uniform = address.partition(lambda atom: atom.lanes > 1)
    if varying is lane(address.lanes) * varying.terms[0][1]:
        return [uniform + n * varying.terms[0][1] for n in range(address.lanes)]
    offsets, span = k.index(address - address.low), address.high - address.low + 1
    return [k.bind(offsets[n], span) + address.low for n in range(address.lanes)]


def _every_nth(k: KernelBuilder, buffer: MemRef, address: Expr) -> Value | None:
    """On a CPU, lanes a short way apart are picked from one long vector."""
    varying, start = address.partition(lambda atom: atom.lanes > 1)
    lanes, stride = address.lanes, varying.terms[0][1]
    if (
        k.aligned_access
        or varying is not lane(lanes) * stride
        or not 1 < stride <= MAX_PICKED_STRIDE
    ):
        return None
    if lanes % 2 or not address.within(buffer.size):
        return None
    # The second half is loaded from its end backwards, so nothing beyond the last lane is touched.
    half, span = lanes * stride // 2, (lanes - 1) * stride + 1
    low, high = (_read(k, buffer, start + first, half) for first in (0, span - half))
    wanted = range(0, span, stride)
    return low.pick([n if n < half else n - span + 2 * half for n in wanted], high)


def _gather(k: KernelBuilder, buffer: MemRef, address: Expr) -> Value:
    return join([load(k, buffer, each) for each in _lane_addresses(k, address)])


def store(
    k: KernelBuilder, buffer: MemRef, address: Expr, value: Value, when: Sequence[Bound] = ()
) -> None:
    """Write the lanes of `value` for which all of `when` hold. Those must lie in the buffer."""
    if buffer.within:
        buffer, origin = buffer.within
        address += origin
    reversal = _reversal(address)
    if reversal and not lookups_in(position for position, _ in when):
        address, value = address.substitute(reversal), value.pick(range(address.lanes)[::-1])
        when = [Bound(position.substitute(reversal), extent) for position, extent in when]
    lanes = max(address.lanes, value.lanes, *(position.lanes for position, _ in when))
    start = address if lanes == 1 else run_start(address)

    def one_by_one() -> None:
        for number, at in lanes_where(k, address, k.holds(when), lanes):
            store(k, buffer, at, value[number])

    if start is None:
        one_by_one()
        return
    whole = k.holds(map(_for_all_lanes, when))
    whole = whole and whole.all()
    with k.when(whole):
        piece = _piece(k, buffer, start, lanes)
        for n in range(0, lanes, piece):
            pointer = _pointer(k, buffer, start + n, piece, writes=True)
            part = value.pick(range(n, n + piece))
            k.write(pointer, part, _alignment(buffer, start + n, piece))
    if whole is None or all(undivided(each).position.lanes == 1 for each in when):
        return
    with k.when(~whole):
        if k.aligned_access:
            one_by_one()
        elif mask := k.holds(when):
            with k.when(mask.any()):
                pointer = _pointer(k, buffer, start, lanes, writes=True)
                intrinsic = f"llvm.masked.store.{mangled(buffer.type, lanes)}.p0"
                k.call(intrinsic, "void", value.splat(lanes), pointer, mask.splat(lanes))


def _for_all_lanes(bound: Bound) -> Bound:
    """For a run of neighbours, one test of its start in place of one for each lane."""
    start = run_start(bound.position)
    return Bound(start, max(0, bound.extent - bound.position.lanes + 1)) if start else bound


def lanes_where(
    k: KernelBuilder, address: Expr, mask: Value | None, lanes: int
) -> Iterator[tuple[int, Expr]]:
    """The number and address of each lane, inside a branch that only `mask` lets through."""
    addresses = _lane_addresses(k, address) if address.lanes > 1 else [address] * lanes
    uniform = mask is None or mask.lanes == 1
    with k.when(mask if uniform else None):
        for number, each in enumerate(addresses):
            with k.when(None if mask is None or uniform else mask[number]):
                yield number, each


def prefetch(k: KernelBuilder, buffer: MemRef, address: Expr, soon: bool = False) -> None:
    """Start fetching the cache line of the first lane, wherever that is."""
    first = k.index(address.substitute({LANE: ZERO}), k.address_type)
    k.prefetch(k.step(buffer.pointer, buffer.type, first), soon)


def atomic_add(k: KernelBuilder, buffer: MemRef, address: Expr, value: Value) -> None:
    """To one element, or to a run of neighbours."""
    start = run_start(address) or address
    piece = _piece(k, buffer, start, address.lanes)
    for n in range(0, address.lanes, piece):
        pointer = _pointer(k, buffer, start + n, piece, writes=True)
        k.atomic_add(pointer, value.pick(range(n, n + piece)))


def atomic_update(
    k: KernelBuilder, buffer: MemRef, address: Expr, change: Callable[[Value], Value]
) -> None:
    """Replace one element by `change` of it, in a compare-and-swap loop."""
    pointer = _pointer(k, buffer, address, 1, writes=True)
    seen = k.cell(k.read(pointer, buffer.type).as_bits())
    with k.repeat() as again:
        old = seen.get()
        new = change(old.bitcast(buffer.type)).as_bits()
        text = f'cmpxchg {pointer}, {old}, {new} syncscope("device") monotonic monotonic'
        found = k.emit(f"{{{old.type}, i1}}", 1, text)
        seen.set(k.emit(old.type, 1, f"extractvalue {found}, 0"))
        again.set(seen.get().ne(old))
