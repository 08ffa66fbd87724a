"""Seeded random modules: layouts, tuples, loops, branches, updates in place and control edges.

All values are small whole numbers, so every order of evaluation gives exactly the same results.
"""

import math
import random
from typing import NamedTuple

import numpy as np

SHAPES = [(9, 9), (9, 9), (9, 9), (3, 3, 9), (3, 9, 3), (9, 1, 9), (2, 9, 9), (9,), (), (0, 9)]

SCALARS = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
less { d = f32[] parameter(0)  e = f32[] parameter(1)  ROOT f = pred[] compare(d, e), direction=LT }
"""


class Var(NamedTuple):
    name: str
    form: tuple | list  # an array's dimensions, or a list of forms


def random_module(seed):
    """The text of a module."""
    return _Module(random.Random(seed)).text()


def random_inputs(module, seed):
    rng = np.random.default_rng(seed)
    shapes = [leaf for shape in module.signature.parameters for _, leaf in shape.leaves()]
    return [np.asarray(rng.integers(-6, 7, each.dims), each.dtype.numpy) for each in shapes]


def braces(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


class _Module:
    def __init__(self, rng):
        self.rng, self.count, self.computations = rng, 0, [SCALARS]

    def name(self, base):
        self.count += 1
        return f"{base}.{self.count}"

    def shape(self, form, dtype="f32"):
        if isinstance(form, list):
            return "(" + ", ".join(map(self.shape, form)) + ")"
        layout = braces(self.rng.sample(range(len(form)), len(form))) if form else ""
        return f"{dtype}[{','.join(map(str, form))}]{layout}"

    def form(self, depth=2):
        if depth and self.rng.random() < 0.25 * depth:
            return [self.form(depth - 1) for _ in range(self.rng.randint(1, 4))]
        return self.rng.choice(SHAPES)

    def text(self):
        entry, rng = _Body(self, depth=2), self.rng
        forms = [self.form() for _ in range(rng.randint(1, 3))]
        for number, form in enumerate(forms):
            entry.parameter(form, number)
        entry.grow(rng.randint(3, 14))
        results = [var.form for var in entry.pool[-3:]] + [self.form(1)]
        header = "HloModule random"
        if isinstance(forms[0], tuple) and rng.random() < 0.4:
            results.append(forms[0])
            header += f", input_output_alias={{ {{{len(results) - 1}}}: (0, {{}}, may-alias) }}"
        entry.finish("ENTRY main", entry.get(results).name)
        return "\n".join([header, *self.computations])


class _Body:
    def __init__(self, module, depth):
        self.module, self.rng, self.depth = module, module.rng, depth
        self.lines, self.pool, self.names = [], [], []

    def emit(self, opcode, form, *operands, attrs="", dtype="f32", shape=""):
        name = self.module.name(opcode)
        line = f"{name} = {shape or self.module.shape(form, dtype)} {opcode}({', '.join(operands)})"
        if attrs:
            line += f", {attrs}"
        if opcode not in ("parameter", "constant") and self.names and self.rng.random() < 0.04:
            line += f", control-predecessors={{{self.rng.choice(self.names)}}}"
        self.lines.append(line)
        self.names.append(name)
        return name

    def keep(self, name, form):
        """Offer a value, and all within it, to later instructions."""
        var = Var(name, form)
        self.pool.append(var)
        if isinstance(form, list):
            for index, part in enumerate(form):
                self.keep(self.emit("get-tuple-element", part, name, attrs=f"index={index}"), part)
        return var

    def parameter(self, form, number=0):
        return self.keep(self.emit("parameter", form, str(number)), form)

    def finish(self, heading, root):
        lines = [f"ROOT {line}" if line.startswith(f"{root} ") else line for line in self.lines]
        self.module.computations.append(f"{heading} {{\n  " + "\n  ".join(lines) + "\n}")
        return heading

    def scalar(self, value, dtype="f32"):
        return self.emit("constant", (), str(value), dtype=dtype)

    def splat(self, value, dims):
        return self.emit("broadcast", dims, self.scalar(value), attrs="dimensions={}")

    def get(self, form):
        """A value of this form: mostly a recent one, otherwise one made for the purpose."""
        rng = self.rng
        found = [var for var in self.pool if var.form == form]
        if found and rng.random() < (0.3 if isinstance(form, list) else 0.92):
            return rng.choice(found[-2:] if rng.random() < 0.5 else found)
        if isinstance(form, list):
            return Var(self.emit("tuple", form, *(self.get(part).name for part in form)), form)
        alike = [var for var in self.arrays() if math.prod(var.form) == math.prod(form)]
        if alike and rng.random() < 0.7:
            return self.keep(self.emit("reshape", form, rng.choice(alike).name), form)
        if len(form) > 1 and rng.random() < 0.5:
            attrs = f"dimensions={braces(range(1, len(form)))}"
            return self.keep(
                self.emit("broadcast", form, self.get(form[1:]).name, attrs=attrs), form
            )
        if form and rng.random() < 0.5:
            attrs = f"iota_dimension={rng.randrange(len(form))}"
            return self.keep(self.emit("iota", form, attrs=attrs), form)
        if form and 0 not in form and rng.random() < 0.5:
            data = (np.arange(math.prod(form)).reshape(form) * 5 % 11).tolist()
            text = str(data).replace("[", "{").replace("]", "}")
            return self.keep(self.emit("constant", form, text), form)
        return self.keep(self.splat(rng.randint(0, 2), form), form)

    def arrays(self):
        return [var for var in self.pool if isinstance(var.form, tuple)]

    def array(self):
        """One with at least one dimension and one element."""
        found = [var for var in self.arrays() if var.form and 0 not in var.form]
        return self.rng.choice(found[-6:]) if found else self.get((9, 9))

    def index(self):
        return self.emit("convert", (), self.get(()).name, dtype="s32")

    def small(self, name, dims):
        self.keep(self.emit("remainder", dims, name, self.splat(13, dims)), dims)

    def grow(self, count):
        steps = [self.arithmetic, self.transpose, self.update] * 3 + [self.arithmetic]
        steps += [self.dot, self.reduce, self.rearrange, self.scatter, self.barrier, self.bitcast]
        steps += [self.loop, self.loop, self.branch, self.branch, self.call] if self.depth else []
        for _ in range(count):
            self.rng.choice(steps)()

    def arithmetic(self):
        x = self.rng.choice(self.arrays() or [self.array()])
        opcode = self.rng.choice(["add", "subtract", "multiply", "maximum"])
        self.small(self.emit(opcode, x.form, x.name, self.get(x.form).name), x.form)

    def transpose(self):
        x = self.array()
        order = self.rng.sample(range(len(x.form)), len(x.form))
        dims = tuple(x.form[axis] for axis in order)
        self.keep(self.emit("transpose", dims, x.name, attrs=f"dimensions={braces(order)}"), dims)

    def bitcast(self):
        x = self.array()
        dims = self.rng.choice([d for d in [*SHAPES, x.form] if math.prod(d) == math.prod(x.form)])
        self.keep(self.emit("bitcast", dims, x.name), dims)

    def update(self):
        x = self.array()
        sizes = tuple(self.rng.choice([1, extent, (extent + 1) // 2]) for extent in x.form)
        source, attrs = self.get(x.form).name, f"dynamic_slice_sizes={braces(sizes)}"
        part = self.emit(
            "dynamic-slice", sizes, source, *(self.index() for _ in sizes), attrs=attrs
        )
        starts = [self.index() for _ in sizes]
        self.keep(self.emit("dynamic-update-slice", x.form, x.name, part, *starts), x.form)

    def scatter(self):
        x, updates = self.get((9, 9)).name, self.get((9, 9)).name
        rows = self.emit("convert", (9,), self.get((9,)).name, dtype="s32")
        attrs = (
            "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
            "index_vector_dim=1, to_apply=sum"
        )
        self.small(self.emit("scatter", (9, 9), x, rows, updates, attrs=attrs), (9, 9))

    def dot(self):
        lhs, rhs, batch, contracting, dims = self.rng.choice(
            [
                ((9, 9), (9, 9), ([], []), ([self.rng.randrange(2)], [1]), (9, 9)),
                ((3, 3, 9), (9, 9), ([], []), ([2], [0]), (3, 3, 9)),
                ((3, 3, 9), (3, 9, 3), ([], []), ([0, 1], [2, 0]), (9, 9)),
                ((2, 9, 9), (2, 9, 9), ([0], [0]), ([2], [1]), (2, 9, 9)),
                ((9, 9), (9,), ([], []), ([0], [0]), (9,)),
            ]
        )
        attrs = ", ".join(
            f"{side}_{role}_dims={braces(axes)}"
            for role, pair in (("batch", batch), ("contracting", contracting))
            for side, axes in zip(("lhs", "rhs"), pair, strict=True)
        )
        self.small(
            self.emit("dot", dims, self.get(lhs).name, self.get(rhs).name, attrs=attrs), dims
        )

    def reduce(self):
        x = self.array()
        axes = sorted(self.rng.sample(range(len(x.form)), self.rng.randint(1, len(x.form))))
        dims = tuple(extent for axis, extent in enumerate(x.form) if axis not in axes)
        attrs = f"dimensions={braces(axes)}, to_apply=sum"
        self.small(self.emit("reduce", dims, x.name, self.scalar(0), attrs=attrs), dims)

    def rearrange(self):
        x = self.array()
        axis = self.rng.randrange(len(x.form))
        attrs, kind = (
            f"dimensions={{{axis}}}",
            self.rng.choice(["sort", "reverse", "copy", "shift"]),
        )
        if kind == "shift":
            length = x.form[axis]
            wide = (*x.form[:axis], 2 * length, *x.form[axis + 1 :])
            both = self.emit("concatenate", wide, x.name, self.get(x.form).name, attrs=attrs)
            start = self.rng.randint(0, length)
            ranges = [f"[0:{extent}]" for extent in x.form]
            ranges[axis] = f"[{start}:{start + length}]"
            name = self.emit("slice", x.form, both, attrs=f"slice={braces(ranges)}")
        else:
            attrs = {"sort": f"{attrs}, to_apply=less", "reverse": attrs, "copy": ""}[kind]
            name = self.emit(kind, x.form, x.name, attrs=attrs)
        self.keep(name, x.form)

    def barrier(self):
        form = self.some_form()
        self.keep(self.emit("opt-barrier", form, self.get(form).name), form)

    def some_form(self):
        """Mostly of arrays that exist, so that callees get, and share, real values."""
        forms = [self.rng.choice([*self.pool[-5:], self.array()]).form for _ in range(4)]
        return forms[0] if self.rng.random() < 0.2 else forms[: self.rng.randint(1, 4)]

    def callee(self, given, result):
        inner = _Body(self.module, self.depth - 1)
        inner.parameter(given)
        inner.grow(self.rng.randint(0, 4))
        return inner.finish(self.module.name("region"), inner.get(result).name)

    def call(self):
        given, result = self.some_form(), self.some_form()
        attrs = f"to_apply={self.callee(given, result)}"
        self.keep(self.emit("call", result, self.get(given).name, attrs=attrs), result)

    def branch(self):
        result = self.some_form()
        givens = [
            self.rng.choice([result, self.some_form()]) for _ in range(self.rng.randint(1, 3))
        ]
        names = [self.callee(given, result) for given in givens]
        operands = [self.get(given).name for given in givens]
        if self.rng.random() < 0.2:  # one computation with two callers
            names, operands = [*names, names[0]], [*operands, operands[0]]
        attrs = f"branch_computations={braces(names)}"
        self.keep(self.emit("conditional", result, self.index(), *operands, attrs=attrs), result)

    def loop(self):
        form, rng, module = self.some_form(), self.rng, self.module
        parts = form if isinstance(form, list) else [form]
        shape = f"(s32[], {module.shape(parts)[1:]}"

        def enter():
            inner = _Body(module, self.depth - 1)
            state = inner.emit("parameter", None, "0", shape=shape)
            count = inner.emit("get-tuple-element", (), state, attrs="index=0", dtype="s32")
            return inner, count, inner.unpack(state, parts)

        condition, count, _ = enter()
        limit = condition.scalar(rng.randint(0, 4), "s32")
        test = condition.emit("compare", (), count, limit, attrs="direction=LT", dtype="pred")
        body, count, olds = enter()
        body.keep(body.emit("convert", (), count), ())
        body.grow(rng.randint(0, 5))
        news = [(old if rng.random() < 0.2 else body.get(old.form)).name for old in olds]
        step = body.emit("add", (), count, body.scalar(1, "s32"), dtype="s32")
        root = body.emit("tuple", None, step, *news, shape=shape)
        attrs = (
            f"condition={condition.finish(module.name('condition'), test)}, "
            f"body={body.finish(module.name('body'), root)}"
        )
        first = self.scalar(0, "s32") if rng.random() < 0.7 else self.index()
        start = self.emit("tuple", None, first, *(self.get(p).name for p in parts), shape=shape)
        self.unpack(self.emit("while", None, start, attrs=attrs, shape=shape), parts)

    def unpack(self, state, parts):
        return [
            self.keep(self.emit("get-tuple-element", part, state, attrs=f"index={index}"), part)
            for index, part in enumerate(parts, 1)
        ]
