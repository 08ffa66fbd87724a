"""Seeded random graphs of every kind of op, in all types, with awkward shapes and layouts.

Floats that feed other ops are small whole numbers, so no order of evaluation changes them, and a
comparison downstream cannot flip. Results that depend on rounding only leave the graph.
"""

# ruff: noqa: SIM905  (lists of words read best as one string)

import math
import random
from itertools import pairwise

import numpy as np

from hloscope.ir import (
    DimLabels,
    DType,
    Layout,
    Module,
    WindowDim,
    array_shape,
    tuple_shape,
)
from hloscope.ops import OPS
from hloscope.ops.builder import Builder, build_module
from hloscope.ops.checks import other_axes, scalars
from hloscope.ops.numerics import integer_range, round_to
from hloscope.ops.windows import window_counts
from hloscope.text import parse

COMMON = ["f32", "f32", "f32", "s32", "bf16", "f16"]
RARE = "pred s4 s8 s16 s64 u4 u8 u16 u32 u64 f8e4m3fn f8e5m2 f64 c64 c128".split()
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 31, 32, 33, 48, 64, 65, 96]
EXTENTS += [130, 257, 512, 1025, 4100, 17_001, 65_536, 300_007]
MOST_ELEMENTS = 30_000

EXACT = "negate abs add subtract multiply maximum minimum not and or xor".split()
EXACT_ON_INTEGERS = (
    "sign divide remainder popcnt count-leading-zeros "
    "shift-left shift-right-logical shift-right-arithmetic"
).split()
ROUNDED = "exponential tanh sine cosine logistic erf cbrt exponential-minus-one".split()


def random_graph(seed, *, steps=None, scale=1):
    """A module and inputs for it. `steps` are the methods of `Graph` to draw from.

    Arrays hold up to about `scale` times MOST_ELEMENTS.
    """
    rng = random.Random(seed)
    steps = steps or STEPS
    graphs = []

    def body(b):
        graph = Graph(b, rng, scale)
        graphs.append(graph)
        for _ in range(rng.randint(1, 12) if len(steps) > 1 else 1):
            getattr(graph, rng.choice(steps))()
        return graph.b.pack(*graph.outputs, *graph.pool[-2:], *rng.sample(graph.pool, 1))

    module = build_module(Module(f"seed_{seed}"), [], body)
    return parse(str(module)), graphs[0].inputs


class Graph:
    def __init__(self, b, rng, scale):
        def add(opcode, shape, operands, attrs):
            if shape.is_array and opcode != "get-tuple-element" and rng.random() < 0.4:
                shape = shape.with_layout(Layout(tuple(self.shuffled(range(shape.rank)))))
            return b._add(opcode, shape, operands, attrs)

        self.b, self.rng, self.scale = Builder(add, b._define), rng, scale
        self.pool, self.outputs, self.inputs = [], [], []
        self.data = np.random.default_rng(rng.getrandbits(32))

    # Choices

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def some(self, items, least=0):
        return self.rng.sample(list(items), self.rng.randint(least, len(items)))

    def dtype(self, allowed=lambda _: True):
        while not allowed(dtype := DType(self.rng.choice(self.rng.choice([COMMON, RARE])))):
            pass
        return dtype

    def dims(self, rank=None, most=MOST_ELEMENTS):
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5]) if rank is None else rank
        dims = []
        for _ in range(rank):
            fitting = [n for n in EXTENTS if n * math.prod(dims) <= most * self.scale] or [1]
            dims.append(
                self.rng.choice(fitting[-8:] if self.rng.random() > 1 / self.scale else fitting)
            )
        if dims and self.rng.random() < 0.02:
            dims[0] = 0
        return tuple(self.shuffled(dims))

    def parameter(self, values, dtype):
        self.inputs.append(round_to(values, dtype))
        shape = array_shape(dtype, np.shape(values))
        return self.b.op("parameter", shape=shape, number=len(self.inputs) - 1)

    def fresh(self, dtype, dims):
        values = self.data.integers(-4, 5, dims)
        if dtype is DType.PRED:
            values = values > 0
        elif dtype.is_complex:
            values = values + 1j * self.data.integers(-4, 5, dims)
        elif dtype.is_integer and self.rng.random() < 0.5:
            values = self.data.integers(0, 1 << 64, dims, np.uint64)
        if math.prod(dims) in range(1, 40) and self.rng.random() < 0.25:
            return self.b.constant(values, dtype)
        return self.parameter(values, dtype)

    def pick(self, allowed=lambda _: True, least_rank=0, most=MOST_ELEMENTS, empty=True):
        """Mostly a recent value, so that graphs are deep and share producers."""
        found = [
            x
            for x in self.pool
            if allowed(x.shape.dtype)
            and x.shape.rank >= least_rank
            and x.shape.size <= most * self.scale
            if empty or x.shape.size
        ]
        if found and self.rng.random() < 0.9:
            return self.rng.choice(found[-3:])
        while len(dims := self.dims(most=most)) < least_rank or (0 in dims and not empty):
            pass
        return self.keep(self.fresh(self.dtype(allowed), dims))

    def like(self, dtype, dims):
        found = [x for x in self.pool if x.shape.size == math.prod(dims)]
        if not found or self.rng.random() < 0.25:
            axes = sorted(self.some(range(len(dims))))
            return self.b.broadcast(self.fresh(dtype, [dims[i] for i in axes]), dims, axes)
        return self.converted(self.b.reshape(self.rng.choice(found), dims), dtype)

    def converted(self, x, dtype):
        source = x.shape.dtype
        if source.is_complex and not dtype.is_complex:
            x = self.b.op("real", x)
        if source.is_integer and not dtype.is_integer:
            x = self.b.elementwise("remainder", x, 5)
        return self.b.convert(x, dtype)

    def indices(self, dims, limit):
        """Mostly below `limit`."""
        dtype = DType(self.rng.choice(["s32", "s32", "s64", "u32", "s16", "u8", "u64"]))
        values = self.data.integers(-1, limit + 2, dims)
        if self.rng.random() < 0.1:
            values = np.where(values % 3, values, integer_range(dtype)[1] >> (dtype is DType.U64))
        return self.parameter(values, dtype)

    def keep(self, x):
        self.pool.append(x)
        return x

    def keep_small(self, x):
        """For the result of arithmetic."""
        b = self.b
        if self.rng.random() < 0.4:
            self.outputs.append(x)
        if x.shape.dtype.is_complex:
            parts = (b.elementwise("clamp", -4, b.op(part, x), 4) for part in ("real", "imag"))
            x = b.op("complex", *parts)
        self.keep(b.elementwise("clamp", -4, x, 4) if x.shape.dtype.is_float else x)

    def monoid(self, dtype):
        """An opcode and its identity."""
        if dtype is DType.PRED:
            return self.rng.choice([("and", True), ("or", False), ("xor", False)])
        if dtype.is_integer:
            least, greatest = integer_range(dtype)
            choices = [("maximum", least), ("minimum", greatest), ("or", 0), ("multiply", 1)]
        else:
            choices = [("maximum", -4), ("minimum", 4)] * dtype.is_float
        return self.rng.choice(choices + [("add", 0)] * 3 * (not is_f8(dtype)))

    def window(self, dims, dilate=True):
        rng, window = self.rng, []
        for extent in dims:
            each = WindowDim(1)
            if rng.random() < 0.6:
                each = WindowDim(
                    rng.randint(1, min(4, extent + 1)),
                    rng.choice([1, 1, 2, 3]),
                    *(rng.choice([0, 0, 1, 2, -(extent > 2 and dilate)]) for _ in "lh"),
                    *(rng.choice([1, 1, 1, 2]) if dilate else 1 for _ in "bw"),
                )
            window.append(each)
        return tuple(window)

    # Elementwise

    def arithmetic(self):
        x = self.pick()
        dtype = x.shape.dtype
        opcodes = EXACT + EXACT_ON_INTEGERS * dtype.is_integer
        row = OPS[self.rng.choice([each for each in opcodes if dtype.kind in OPS[each].kinds])]
        others = [self.like(dtype, x.shape.dims) for _ in range(row.arity - 1)]
        if dtype.is_complex and row.opcode in ("abs", "maximum", "minimum"):
            self.outputs.append(self.b.op("abs", x))
        elif not (dtype.kind.value == "unsigned" and row.opcode in ("abs", "sign")):
            self.keep_small(self.b.op(row.opcode, x, *others))

    def transcendental(self):
        x = self.pick(lambda dtype: dtype.is_float and not is_f8(dtype))
        self.outputs.append(self.b.op(self.rng.choice(ROUNDED), x))

    def select(self):
        x = self.pick(is_real)
        y, result = self.like(x.shape.dtype, x.shape.dims), self.dtype()
        test = self.b.compare(x, self.rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"]), y)
        self.keep(self.b.select(test, *(self.like(result, x.shape.dims) for _ in "tf")))

    def convert(self):
        self.keep(self.converted(self.pick(), self.dtype()))

    def bitcast_convert(self):
        def is_wide(dtype):
            return dtype.is_integer and dtype.bits >= 8

        x, dtype = self.pick(is_wide, most=4000), self.dtype(is_wide)
        dims, ratio = x.shape.dims, x.shape.dtype.bits / dtype.bits
        if ratio < 1:
            x = self.like(x.shape.dtype, (*dims, int(1 / ratio)))
        shape = array_shape(dtype, (*dims, int(ratio)) if ratio > 1 else dims)
        self.keep(self.b.op("bitcast-convert", x, shape=shape))

    def iota(self):
        dims = self.pick(least_rank=1).shape.dims
        counter = self.b.iota(DType.S32, dims, self.rng.randrange(len(dims)))
        self.keep(self.converted(counter, self.dtype()))

    # Movement

    def transpose(self):
        x = self.pick(least_rank=2)
        self.keep(self.b.transpose(x, self.shuffled(range(x.shape.rank))))

    def regrouped(self, dims):
        parts = []
        for extent in self.shuffled(dims):
            factor = self.rng.choice([n for n in range(1, 66) if extent % n == 0])
            parts += [factor, extent // factor]
        cuts = [0, *sorted(self.some(range(len(parts)))[:3]), len(parts)]
        return [math.prod(parts[a:b]) for a, b in pairwise(cuts)]

    def reshape(self):
        x = self.pick()
        self.keep(self.b.reshape(x, self.regrouped(x.shape.dims)))

    def bitcast(self):
        x = self.pick()
        shape = array_shape(x.shape.dtype, self.regrouped(x.shape.dims))
        self.keep(self.b.op("bitcast", x, shape=shape))

    def broadcast(self):
        x = self.pick(most=4000)
        dims = [
            *x.shape.dims,
            *self.dims(self.rng.randint(1, 2), MOST_ELEMENTS // (x.shape.size + 1)),
        ]
        order = self.shuffled(range(len(dims)))
        axes = [order.index(axis) for axis in range(x.shape.rank)]
        self.keep(self.b.broadcast(x, [dims[axis] for axis in order], axes))

    def reverse(self):
        x = self.pick(least_rank=1)
        self.keep(self.b.reverse(x, self.some(range(x.shape.rank), 1)))

    def slice(self):
        x, rng, ranges = self.pick(least_rank=1), self.rng, []
        for n in x.shape.dims:
            cut = (rng.randint(0, n // 2), rng.randint((n + 1) // 2, n), rng.choice([1, 1, 2, 3]))
            ranges.append(rng.choice([cut, (0, n)]))
        self.keep(self.b.slice(x, ranges))

    def pad(self):
        x, rng = self.pick(least_rank=1, most=8000), self.rng
        padding = [(0, 0, 0)] * x.shape.rank
        for axis in self.some(range(x.shape.rank), 1)[:2]:
            least = -(x.shape.dims[axis] // 2)
            low, high = (rng.randint(max(least, -5), 5) for _ in "lh")
            padding[axis] = (low, high, rng.choice([0, 0, 1, 2]))
        self.keep(self.b.pad(x, self.like(x.shape.dtype, ()), padding))

    def concatenate(self):
        x = self.pick(least_rank=1, most=8000)
        axis, parts = self.rng.randrange(x.shape.rank), [x]
        for _ in range(self.rng.choice([1, 1, 2, 5])):
            dims = list(x.shape.dims)
            dims[axis] = self.rng.choice([dims[axis], self.rng.randint(0, dims[axis] + 1)])
            parts.append(self.like(x.shape.dtype, dims))
        self.keep(self.b.concatenate(self.shuffled(parts), axis))

    def window_of(self, x):
        sizes = tuple(self.rng.choice([n, min(n, 1), self.rng.randint(0, n)]) for n in x.shape.dims)
        starts = [self.indices((), n) for n in x.shape.dims]
        return sizes, [self.b.convert(each, starts[0].shape.dtype) for each in starts]

    def dynamic_slice(self):
        x = self.pick(least_rank=1)
        sizes, starts = self.window_of(x)
        self.keep(self.b.op("dynamic-slice", x, *starts, dynamic_slice_sizes=sizes))

    def dynamic_update_slice(self):
        x = self.pick(least_rank=1)
        sizes, starts = self.window_of(x)
        update = self.like(x.shape.dtype, sizes)
        if self.rng.random() < 0.4:
            source = self.rng.choice([starts, self.window_of(x)[1]])
            update = self.b.op("dynamic-slice", x, *source, dynamic_slice_sizes=sizes)
        self.keep(self.b.op("dynamic-update-slice", x, update, *starts))

    def windows(self, x, opcode):
        """Indices, slice sizes and dimension numbers for a gather or a scatter."""
        rng, dims = self.rng, x.shape.dims
        batching = [axis for axis in range(len(dims)) if rng.random() < 0.2]
        indexed = self.some(other_axes(len(dims), batching))
        sizes = [rng.choice([1, n, rng.randint(1, n)]) for n in dims]
        sizes = [1 if axis in batching else size for axis, size in enumerate(sizes)]
        collapsed = [
            i for i in other_axes(len(dims), batching) if sizes[i] == 1 and rng.random() < 0.7
        ]
        room = MOST_ELEMENTS // math.prod([*sizes, *(dims[axis] for axis in batching)])
        batch = [(n, None) for n in self.dims(rng.randint(0, 2), rng.choice([1, room, room]))]
        batch = self.shuffled(batch + [(dims[axis], axis) for axis in batching])
        vector = rng.randint(0, len(batch))
        if len(indexed) != 1 or vector < len(batch) or rng.random() < 0.5:
            batch.insert(vector, (len(indexed), None))
        limit = min((dims[axis] - sizes[axis] for axis in indexed), default=0)
        indices = self.indices([n for n, _ in batch], limit)
        kept = len(dims) - len(collapsed) - len(batching)
        window = sorted(rng.sample(range(kept + len(other_axes(len(batch), [vector]))), kept))
        partners = [[axis for _, axis in batch].index(each) for each in batching]
        numbers = map(tuple, (window, collapsed, indexed, batching, partners))
        attrs = dict(zip(OPS[opcode].names, numbers, strict=True))
        return indices, tuple(sizes), {**attrs, "index_vector_dim": vector}

    def gather(self):
        x = self.pick(least_rank=1, empty=False)
        indices, sizes, attrs = self.windows(x, "gather")
        self.keep(self.b.op("gather", x, indices, slice_sizes=sizes, **attrs))

    def scatter(self):
        # Combiners commute, since the order of duplicates is open.
        arrays = [self.pick(lambda dtype: not is_f8(dtype), least_rank=1, empty=False)]
        if self.rng.random() < 0.3:
            arrays[0] = self.like(arrays[0].shape.dtype, arrays[0].shape.dims)
        elif self.rng.random() < 0.3:
            arrays.append(
                self.like(self.dtype(lambda dtype: not is_f8(dtype)), arrays[0].shape.dims)
            )
        indices, sizes, attrs = self.windows(arrays[0], "scatter")
        as_gather = dict(
            zip([*OPS["gather"].names, "index_vector_dim"], attrs.values(), strict=True)
        )
        shapes = [arrays[0].shape, indices.shape]
        dims = OPS["gather"](shapes, {**as_gather, "slice_sizes": sizes}).checked_shape().dims
        updates = [self.like(x.shape.dtype, dims) for x in arrays]
        combiner, _ = self.reducer(arrays, narrow_sums=math.prod(dims) < 60 * math.prod(sizes))
        self.keep_all(self.b.op("scatter", *arrays, indices, *updates, to_apply=combiner, **attrs))

    # Reductions

    def reducer(self, arrays, narrow_sums=True):
        """A computation with an op of its own for each array, and their init values."""
        monoids = [self.monoid(x.shape.dtype) for x in arrays]
        for number, x in enumerate(arrays):
            # A sum that rounds at each step is exact only while it is small.
            if x.shape.dtype in (DType.F16, DType.BF16) and (len(arrays) > 1 or not narrow_sums):
                monoids[number] = ("maximum", -4)

        def combine(b, *values):
            pairs = zip(monoids, values, values[len(arrays) :], strict=False)
            return b.one_or_pack([b.op(opcode, x, y) for (opcode, _), x, y in pairs])

        inits = [
            self.b.constant(np.asarray(init), x.shape.dtype)
            for (_, init), x in zip(monoids, arrays, strict=True)
        ]
        return self.b.computation("reducer", scalars(x.shape for x in arrays) * 2, combine), inits

    def group(self, x):
        count = self.rng.choice([0, 0, 0, 1, 2])
        return [x, *(self.like(self.dtype(), x.shape.dims) for _ in range(count))]

    def keep_all(self, results):
        for each in self.b.unpack(results):
            self.keep_small(each)

    def reduce(self):
        arrays = self.group(self.pick(least_rank=1))
        reducer, inits = self.reducer(arrays)
        axes = tuple(self.some(range(arrays[0].shape.rank), 1))
        self.keep_all(self.b.op("reduce", *arrays, *inits, dimensions=axes, to_apply=reducer))

    def normalize(self):
        """A reduction that is broadcast back, as in softmax."""
        x = self.pick(lambda dtype: dtype in (DType.F32, DType.S32, DType.BF16), least_rank=2)
        axes = self.some(range(x.shape.rank), 1)[: x.shape.rank - 1]
        for opcode, init in self.some([("maximum", -4), ("add", 0)], 1):
            total = self.b.elementwise("clamp", -2, self.b.reduce(x, axes, opcode, init), 2)
            spread = self.b.broadcast(total, x.shape.dims, other_axes(x.shape.rank, axes))
            x = self.b.subtract(x, spread)
        self.keep_small(x)

    def argmax(self):
        x = self.pick(is_real, least_rank=1, empty=False)
        axis = self.rng.randrange(x.shape.rank)

        def better(b, x, i, y, j):
            wins = b.select(b.compare(x, "EQ", y), b.compare(i, "LT", j), b.compare(x, "GT", y))
            return b.pack(b.select(wins, x, y), b.select(wins, i, j))

        dtype, positions = x.shape.dtype, self.b.iota(DType.S32, x.shape.dims, axis)
        least = integer_range(dtype)[0] if dtype.is_integer else -4 * dtype.is_float
        inits = self.b.constant(least, dtype), self.b.constant(1 << 30, DType.S32)
        reducer = self.b.computation("better", scalars([x.shape, positions.shape] * 2), better)
        self.keep_all(
            self.b.op("reduce", x, positions, *inits, dimensions=(axis,), to_apply=reducer)
        )

    def reduce_window(self):
        arrays = self.group(self.pick(least_rank=1, most=5000))
        dims, (reducer, inits) = arrays[0].shape.dims, self.reducer(arrays)
        window = self.window(dims)
        self.keep_all(self.b.op("reduce-window", *arrays, *inits, window=window, to_apply=reducer))

    def running_total(self):
        arrays = self.group(self.pick(least_rank=1, most=20_000, empty=False))
        dims, (reducer, inits) = arrays[0].shape.dims, self.reducer(arrays, narrow_sums=False)
        window, axis = [WindowDim(1)] * len(dims), self.rng.randrange(len(dims))
        window[axis] = WindowDim(dims[axis], **{self.rng.choice(["low", "high"]): dims[axis] - 1})
        attrs = {"window": tuple(window), "to_apply": reducer}
        self.keep_all(self.b.op("reduce-window", *arrays, *inits, **attrs))

    def select_and_scatter(self):
        b, x = self.b, self.pick(lambda t: t in (DType.F32, DType.S32), least_rank=1, most=5000)
        # XLA's result is arbitrary for a window that holds only padding.
        window = tuple(
            w._replace(low=min(w.low, w.size - 1), high=min(w.high, w.size - 1))
            for w in self.window(x.shape.dims, dilate=False)
        )
        source = self.like(x.shape.dtype, window_counts(x.shape.dims, window))
        attrs = {"select": self.comparator([x], "GE"), "scatter": b.combiner("add", x.shape.dtype)}
        init = b.constant(0, x.shape.dtype)
        self.keep_small(b.op("select-and-scatter", x, source, init, window=window, **attrs))

    def comparator(self, arrays, direction):
        pairs = scalars(x.shape for x in arrays for _ in "xy")
        return self.b.computation("less", pairs, lambda b, x, y, *_: b.compare(x, direction, y))

    def sort(self):
        arrays = self.group(self.pick(is_real, least_rank=1))
        attrs = {
            "dimensions": (self.rng.randrange(arrays[0].shape.rank),),
            "is_stable": len(arrays) > 1 or self.rng.random() < 0.3,
            "to_apply": self.comparator(arrays, self.rng.choice(["LT", "GT"])),
        }
        for each in self.b.unpack(self.b.op("sort", *arrays, **attrs)):
            self.keep(each)

    def topk(self):
        # A fresh operand has no negative zeros, which total order would tell apart.
        dims = self.rng.choice([self.pick(least_rank=1, empty=False).shape.dims, (3, 9001)])
        dtype = self.dtype(lambda dtype: is_real(dtype) and dtype.bits > 8)
        x = self.parameter(self.data.integers(-4, self.rng.choice([5, 250]), dims), dtype)
        k = self.rng.randint(1, min(dims[-1], self.rng.choice([3, 40])))
        self.keep_all(self.b.op("topk", x, k=k, largest=True))

    # Products and linear algebra

    def product_type(self, dtype):
        wider = DType.S32 if dtype.is_integer else DType.F32
        is_narrow = is_f8(dtype) or dtype.bits < 8
        return wider if is_narrow or (dtype.bits < 32 and self.rng.random() < 0.5) else dtype

    def dot(self):
        x = self.pick(lambda dtype: dtype is not DType.PRED, least_rank=1)
        axes = self.shuffled(range(x.shape.rank))
        paired = axes[: self.rng.randint(0, min(3, len(axes)))]
        split = self.rng.choice([0, self.rng.randint(0, len(paired))])
        rows = math.prod(x.shape.dims[axis] for axis in other_axes(len(axes), paired[split:]))
        shared = [x.shape.dims[axis] for axis in paired]
        room = MOST_ELEMENTS // max(1, rows, math.prod(shared))
        dims = [*shared, *self.dims(self.rng.choice([0, 1, 1, 1, 2]), room)]
        order = self.shuffled(range(len(dims)))
        y = self.like(x.shape.dtype, [dims[axis] for axis in order])
        partners = [order.index(axis) for axis in range(len(paired))]
        contracting, batch = (paired[split:], partners[split:]), (paired[:split], partners[:split])
        self.keep_small(self.b.dot(x, y, contracting, batch, self.product_type(x.shape.dtype)))

    def convolution(self):
        rng = self.rng
        dtype = DType(rng.choice(["f32", "f32", "f32", "bf16", "f16", "f64", "s32", "c64"]))
        space = [rng.choice([1, 2, 5, 8, 11]) for _ in range(rng.choice([0, 1, 2, 2, 2, 3]))]
        window = tuple(w._replace(reversed=rng.random() < 0.2) for w in self.window(space))
        groups = self.shuffled([1, rng.choice([1, 1, 2, 3, 8])])
        batch, inputs, outputs = (rng.choice([1, 1, 2, 3, 9]) for _ in "bio")
        digits = "012"[: len(space)]
        labels = ["".join(self.shuffled(letters + digits)) for letters in ("bf", "io", "bf")]
        image = dict(
            zip(f"bf{digits}", [batch * groups[1], inputs * groups[0], *space], strict=True)
        )
        sizes = [inputs, outputs * max(groups), *(w.size for w in window)]
        kernel = dict(zip(f"io{digits}", sizes, strict=True))
        result = self.b.op(
            "convolution",
            self.like(dtype, [image[letter] for letter in labels[0]]),
            self.like(dtype, [kernel[letter] for letter in labels[1]]),
            window=window,
            dim_labels=DimLabels(*labels),
            feature_group_count=groups[0],
            batch_group_count=groups[1],
        )
        self.keep_small(result)

    def fft(self):
        rng, kind = self.rng, self.rng.choice(["FFT", "IFFT", "RFFT", "IRFFT"])
        lengths = tuple(n or 131 for n in self.dims(rng.choice([1, 1, 2, 3]), 4100))
        dims = [*self.dims(rng.randint(0, 2), 7), *lengths]
        dtype = rng.choice([DType.C64, DType.C128])
        x = self.fresh(dtype.real if "R" in kind else dtype, dims)
        if kind == "IRFFT":
            x = self.b.op("fft", x, fft_type="RFFT", fft_length=lengths)
        self.outputs.append(self.b.op("fft", x, fft_type=kind, fft_length=lengths))
        self.pick()

    def dominant_matrices(self):
        """Well conditioned, and positive definite whichever triangle is read."""
        dtype, size = DType(self.rng.choice(["f32", "f64", "c64"])), self.rng.choice([1, 2, 5, 17])
        dims = (*self.dims(self.rng.randint(0, 2), 6), size, size)
        values = self.data.uniform(-1, 1, dims) + dtype.is_complex * 1j * self.data.uniform(
            -1, 1, dims
        )
        values = np.where(np.eye(size), 2, values / size)
        self.pick()
        return self.parameter(values if dtype.is_complex else values.real, dtype)

    def cholesky(self):
        b, a, lower = self.b, self.dominant_matrices(), self.rng.random() < 0.5
        rows, columns = (b.iota(DType.S32, a.shape.dims, a.shape.rank - n) for n in (2, 1))
        is_defined = b.compare(rows, "GE" if lower else "LE", columns)
        self.outputs.append(b.select(is_defined, b.op("cholesky", a, lower=lower), 0))

    def triangular_solve(self):
        a, rng = self.dominant_matrices(), self.rng
        attrs = {name: rng.random() < 0.5 for name in ("left_side", "lower", "unit_diagonal")}
        attrs["transpose_a"] = rng.choice(["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
        dims = list(a.shape.dims)
        dims[-1 if attrs["left_side"] else -2] = rng.choice([1, 3, 20])
        self.outputs.append(
            self.b.op("triangular-solve", a, self.like(a.shape.dtype, dims), **attrs)
        )

    def random_bits(self):
        b, algorithm = self.b, self.rng.choice(["rng_three_fry", "rng_philox", "rng_default"])
        words = 2 if algorithm == "rng_three_fry" else self.rng.choice([2, 3])
        values = self.data.integers(0, 1 << 64, words, np.uint64)
        values[1] |= np.uint64(self.rng.choice([0, (1 << 64) - 4]))
        state = self.parameter(values, DType.U64)
        data = array_shape(
            DType(self.rng.choice(["u8", "u16", "u32", "u64"])), self.dims(most=3000)
        )
        shape = tuple_shape([state.shape, data])
        self.keep_all(b.op("rng-bit-generator", state, shape=shape, algorithm=algorithm))

    # Control flow

    def rearranged(self, b, values):
        """New values of the same shapes, which permute, swap or update the old."""
        x, *others = values
        if x.shape.rank:
            x = b.reverse(x, [self.rng.randrange(x.shape.rank)])
            x = b.reshape(b.transpose(x, self.shuffled(range(x.shape.rank))), x.shape.dims)
        return [*others, x] if self.rng.random() < 0.5 else [x, *others]

    def loop(self):
        x = self.pick(least_rank=1, empty=False)
        state, axis = [x, self.like(x.shape.dtype, x.shape.dims)], self.rng.randrange(x.shape.rank)

        def step(b, i, *values):
            first, second = self.rearranged(b, values)
            return [first, b.write_at(second, axis, i, b.read_at(first, axis, b.add(i, 1)))]

        for each in self.b.loop("loop", self.rng.randint(0, 4), state, step):
            self.keep(each)

    def conditional(self):
        x = self.pick()
        given = self.b.pack(x, self.like(x.shape.dtype, x.shape.dims))

        def branch(b, pair):
            return b.pack(*self.rearranged(b, b.unpack(pair)))

        branches = {
            name: self.b.computation("branch", [given.shape], branch)
            for name in ("true_computation", "false_computation")
        }
        chosen = self.b.op("conditional", self.like(DType.PRED, ()), given, given, **branches)
        self.keep_all(chosen)


def is_f8(dtype):
    return dtype.is_float and dtype.bits == 8


def is_real(dtype):
    return not dtype.is_complex


KINDS = (
    "arithmetic transcendental select convert bitcast_convert iota transpose reshape bitcast "
    "broadcast reverse slice pad concatenate dynamic_slice dynamic_update_slice gather scatter "
    "reduce normalize argmax reduce_window running_total select_and_scatter sort topk dot "
    "convolution fft cholesky triangular_solve random_bits loop conditional"
).split()
STEPS = KINDS + ["arithmetic"] * 8 + ["transpose", "reshape", "reduce", "broadcast", "convert"] * 2
