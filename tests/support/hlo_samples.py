"""HLO text for the tests of the parser and of ingest: a fixed module, and random ones."""

import numpy as np

from hloscope.ir import DType

SMALL = """\
HloModule jit_norm, entry_computation_layout={(f32[4,8]{1,0})->f32[4]{0}}

%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %c = f32[] add(%a, %b)
}

ENTRY %main (x: f32[4,8]) -> f32[4] {
  %x = f32[4,8]{1,0} parameter(0), metadata={op_name="args[\\'x\\']"}
  %square = f32[4,8]{1,0} multiply(%x, %x), metadata={op_name="jit(norm)/mul" source_line=3}
  %zero = f32[] constant(0)
  ROOT %norm = f32[4]{0} reduce(%square, %zero), dimensions={1}, to_apply=%sum
}
"""

ARRAY_TYPES = [dtype for dtype in DType if dtype.bits]

_SUFFIXES = ["", "", "", ":T(8,128)(2,1)", ":S(1)", ":T(2,*)L(4)E(8)S(5)"]
_ATTRIBUTES = {
    "dimensions": ["{}", "{0}", "{2,0,1}"],
    "offset_dims": ["{1,2}"],
    "index": ["0", "17"],
    "epsilon": ["1e-05", "0.5"],
    "is_stable": ["true", "false"],
    "slice": ["{[0:4], [1:9:2]}", "{}"],
    "padding": ["0_0x-1_2", "1_1_3"],
    "window": ["{size=3x3 stride=2x1 pad=-1_1x0_0 rhs_reversal=0x1}", "{}"],
    "dim_labels": ["b01f_01io->b01f"],
    "operand_precision": ["{highest,default}"],
    "custom_call_target": ['"__cublas$gemm"', '"a\\"b\\\\, c=1"'],
    "output_to_operand_aliasing": ["{{0}: (1, {}), {1}: (0, {2})}"],
    "operand_layout_constraints": ["{f32[2,3]{0,1}, (s32[], pred[1]{0})}"],
    "sharding": ["{devices=[2,2]<=[4] last_tile_dim_replicate}", "{{replicated}, {manual}}"],
    "replica_groups": ["{{0,1},{2,3}}", "[2,2]<=[2,2]T(1,0)", "mesh['x'=2,'y'=2] {'y'}"],
    "backend_config": ['{"a":"}, metadata={","b":[1,{}]}', '"// no comment"', '{\n"n": 1\n}'],
    "frontend_attributes": ['{a="1", b={"c":2}}'],
    "from_the_future": ["WORD", "-1.5e3", "(1, [2], {3})", "L.1@2:4"],
    "metadata": ['{op_name="f/(a, b=})" source_line=7}', '{op_name="\\303\\251" line=1}'],
}


def random_shape(rng, depth=0):
    if depth < 2 and rng.random() < 0.2:
        return f"({', '.join(random_shape(rng, depth + 1) for _ in range(rng.randrange(4)))})"
    if rng.random() < 0.05:
        return "token[]"
    dims = [rng.choice(["0", "1", "7", "4096", "<=8", "?"]) for _ in range(rng.randrange(4))]
    order = ",".join(map(str, rng.sample(range(len(dims)), len(dims))))
    layout = order + rng.choice(_SUFFIXES)
    return f"{rng.choice(ARRAY_TYPES)}[{','.join(dims)}]" + (f"{{{layout}}}" if layout else "")


def _random_constant(rng):
    dims = [rng.randrange(4) for _ in range(rng.randrange(3))]
    dtype, elements = rng.choice(
        [
            ("f32", ["0.1", "-0", "-0.0", "inf", "-nan", "nan(0x12)", "1e-45"]),
            ("s8", ["-128", "127"]),
            ("pred", ["true", "false"]),
            ("c64", ["(1, -2.5)", "(inf, nan)"]),
        ]
    )

    def nest(dims):
        if not dims:
            return rng.choice(elements)
        return "{" + ", ".join(nest(dims[1:]) for _ in range(dims[0])) + "}"

    value = "{...}" if np.prod(dims) > 4 and rng.random() < 0.5 else nest(dims)
    return f"{dtype}[{','.join(map(str, dims))}]", f"constant({value})"


def random_module(rng, gap=" "):
    """Valid syntax with no regard for meaning. `gap` is what separates tokens."""
    lines = [f"HloModule m{rng.randrange(99)}, is_scheduled=true, num_partitions=2"]
    count = rng.randint(1, 4)
    for number in range(count):
        lines.append(f"{'ENTRY ' * (number == count - 1)}%body.{number}{gap}{{")
        shapes = {}
        length = rng.randint(1, 8)
        root = rng.randrange(length)
        for position in range(length):
            shape, operation = _random_operation(rng, shapes, position, gap)
            keys = rng.sample(sorted(_ATTRIBUTES), rng.randrange(4))
            attrs = [f"{key}={rng.choice(_ATTRIBUTES[key])}" for key in keys]
            if number and rng.random() < 0.3:
                attrs.append(f"to_apply=%body.{rng.randrange(number)}")
            if shapes and rng.random() < 0.1:
                attrs.append(f"control-predecessors={{{rng.choice(list(shapes))}}}")
            name = f"%{rng.choice(['x', 'add-1', 'f32', '_a.b'])}.{position}"
            line = gap.join([name, "=", shape, f",{gap}".join([operation, *attrs])])
            lines.append(f"  {'ROOT ' * (position == root)}{line}")
            shapes[name] = shape
        lines.append("}" + rng.choice(["", "", ', execution_thread="host"']))
    return "\n".join(lines) + "\n"


def _random_operation(rng, shapes, position, gap):
    if rng.random() < 0.25:
        return _random_constant(rng)
    if not shapes or rng.random() < 0.2:
        return random_shape(rng), f"parameter({position})"
    names = rng.choices(list(shapes), k=rng.randrange(5))
    operands = [f"{shapes[name]}{gap}{name}" if rng.random() < 0.3 else name for name in names]
    opcode = rng.choice(["add", "custom-call", "all-reduce-start", "next-months-op"])
    return random_shape(rng), f"{opcode}({f',{gap}'.join(operands)})"


def mutated(rng, text):
    """`text` after a few small accidents."""
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        end = at + rng.choice([0, 1, 1, 2, 8, 60])
        source = rng.randrange(len(text) + 1)
        noise = rng.choice(
            [
                "",
                rng.choice("{}[]()<>=,%#:\"'\\/*-?.x0 \n\0é٣"),
                rng.choice(["ROOT ", "ENTRY ", "HloModule ", "{...}", "9" * 30, "/*", "-1"]),
                text[source : source + rng.randrange(40)],
            ]
        )
        text = text[:at] + noise + (text[end:] if rng.random() < 0.95 else "")
    return text
