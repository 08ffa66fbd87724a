"""Sharded programs that the real XLA partitions for eight devices."""

import math
import random
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from hloscope.cli.collectives import print_collectives
from hloscope.errors import MalformedHlo
from hloscope.examples import dumped_examples, example_dump
from hloscope.ingest import find_modules
from hloscope.sessions.opening import open_session
from hloscope.sessions.variants import Variant
from hloscope.views.collectives import collectives
from hloscope.views.comparison.costs import costs
from hloscope.views.explanation import explanation
from hloscope.views.summary import summary
from support.dumps import dump_session
from support.real_dumps import Program, array, real_dumps
from support.sharded_chains import MESHES, SIZE, chain, random_spec, spec_text

XY = {"x": 4, "y": 2}
SQUARE = array("f32", SIZE, SIZE)
BYTES = 4 * SIZE * SIZE
pin = lax.with_sharding_constraint


def written(seed):
    """A collective over random axes in a loop, and its kind, axes, bytes and executions."""
    rng = random.Random(seed)
    mesh = rng.choice(MESHES)
    real = [name for name in mesh if mesh[name] > 1]
    axes = tuple(rng.sample(real, rng.randint(1, len(real))))
    count, trips = math.prod(mesh[name] for name in axes), rng.randint(2, 5)
    ring = [(n, (n + 1) % count) for n in range(count)]
    kind, scale, exchange = [
        ("all-reduce", 1, lambda x: lax.psum(x, axes)),
        ("all-gather", count, lambda x: lax.all_gather(x, axes).max(0)),
        ("all-to-all", 1, lambda x: lax.all_to_all(x, axes, 0, 0, tiled=True)),
        ("collective-permute", 1, lambda x: lax.ppermute(x, axes, ring)),
        (
            "reduce-scatter",
            1 / count,
            lambda x: jnp.tile(lax.psum_scatter(x, axes, tiled=True), (count, 1)),
        ),
    ][seed % 5]

    def by_hand(x):
        def looped(x):
            return lax.fori_loop(0, trips, lambda _, y: jnp.sin(exchange(y)), x)

        return jax.shard_map(looped, in_specs=P(), out_specs=P(), check_vma=False)(x)

    expected = kind, [name for name in mesh if name in axes], BYTES * scale, trips
    return Program(by_hand, [SQUARE], mesh=mesh), expected


def resharded(seed):
    rng = random.Random(seed)
    mesh = rng.choice(MESHES)
    has = wanted = P()
    while not any(has) or has == wanted:
        has, wanted = random_spec(rng, mesh), random_spec(rng, mesh)
    return Program(lambda batch: pin(batch, wanted), [SQUARE], mesh=mesh, specs=[has]), wanted


def training(regathers):
    def step(weights, batch):
        def layer(h, w):
            return pin(h + jnp.tanh(h @ w["up"]) @ w["down"], P("x")), None

        def loss(weights):
            h = lax.scan(layer, batch, weights)[0]
            return ((regather(h) if regathers else h) ** 2).mean()

        return jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights))

    weights = dict.fromkeys(["up", "down"], array("f32", 3, SIZE, SIZE))
    args, specs = [weights, array("f32", 1024, SIZE)], [P(None, "x", "y"), P("x")]
    return Program(step, args, mesh=XY, specs=specs)


def regather(h):
    return pin(h, P())


def by_rows(function, *more):
    args = [array("f32", 1024, SIZE), *more]
    return Program(function, args, mesh=XY, specs=[P("x")] * len(args))


def there_and_back(x):
    return pin(jnp.exp(pin(jnp.sin(x), P(None, "x"))), P("x")) + x


def gathers_weights_by_hand(x, w):
    return jnp.tanh(x @ pin(w, P()))


def gathers_in_a_loop(x, w):
    return lax.fori_loop(0, 4, lambda _, y: pin(jnp.tanh(y @ w), P("x")), x)


def constrains_a_product(x, w, spec):
    product = jnp.sin(x) @ w
    return pin(product, spec)


def product(spec):
    args, specs = [array("f32", 1024, SIZE), array("f32", SIZE, 256)], [P("x"), P("x", "y")]
    return Program(lambda x, w: constrains_a_product(x, w, spec), args, mesh=XY, specs=specs)


def two_products(x, y, z):
    first = x.T @ y
    second = jnp.sin(x).T @ z
    return first, second


def pools_and_reverses(x):
    y = jax.lax.reduce_window(x, 0.0, jax.lax.add, (3, 1), (1, 1), "SAME")
    return jnp.tanh(y)[::-1]


WRITTEN = [*map(written, range(5))]
RESHARDED = [*map(resharded, range(8))]
CHAINS = [chain(seed, passes="spmd-partitioning") for seed in (2, 3, 4, 5)]
CONFLICTING = [chain(seed, passes="spmd-partitioning") for seed in (1, 16, 111)]
# Blocks of one shape do not tell these programs' rival shardings apart.
AMBIGUOUS = [chain(seed, passes="spmd-partitioning") for seed in (15, 36, 38, 73, 98)]
DROPS_THE_BATCH, KEEPS_THE_BATCH = [product(P(None, "y")), product(P())], product(P("x"))
FSDP, STRAY = training(False), training(True)
ROUND_TRIP, BY_HAND = (
    by_rows(there_and_back),
    by_rows(gathers_weights_by_hand, array("f32", 64, 256)),
)
NO_RULE = Program(lambda x: jnp.linalg.cholesky(x), [SQUARE], mesh=XY, specs=[P("x")])
REMATERIALIZED = Program(
    lambda a: pin(a, P(None, ("x", "y"), None)) * 2,
    [array("f32", 32, 32, 32)],
    mesh=XY,
    specs=[P("y", None, "x")],
)
SUB_AXES = by_rows(lambda x: x.reshape(2, 512, SIZE).sum(0).sum())
HALO = by_rows(lambda x: x + jnp.roll(x, 1, 0))
REVERSED = by_rows(pools_and_reverses)
UNEVEN = Program(lambda x: jnp.diff(x, axis=1)[:, ::-1], [SQUARE], mesh=XY, specs=[P("y", "x")])
EVERY_PASS = replace(CHAINS[0], passes=".*")
PACKED = Program(
    two_products,
    [array("f32", 1024, SIZE), array("f32", 1024, SIZE), array("f32", 1024, 2 * SIZE)],
    "h100",
    mesh=XY,
    specs=[P("x")] * 3,
)
FFT = Program(lambda x: abs(jnp.fft.fft(x)), [SQUARE], "h100", mesh=XY, specs=[P("x", "y")])
ONE_LINE = Program(
    lambda x: pin(pin(jnp.sin(x), P(None, "x")).cumsum(0), P("x")),
    [array("f32", 1024, 1024)],
    "h100",
    mesh=XY,
    specs=[P("x")],
)
LOOPED = Program(
    gathers_in_a_loop,
    [array("bf16", 8192, 1024), array("bf16", 1024, 1024)],
    "h100",
    mesh=XY,
    specs=[P("x")] * 2,
)


@cache
def dumps():
    programs = [each for each, _ in WRITTEN + RESHARDED] + CHAINS + CONFLICTING
    programs += [*AMBIGUOUS, *DROPS_THE_BATCH, KEEPS_THE_BATCH]
    programs += [FSDP, STRAY, ROUND_TRIP, BY_HAND, NO_RULE, REMATERIALIZED, SUB_AXES, HALO]
    programs += [REVERSED, UNEVEN, EVERY_PASS]
    return dict(zip(programs, real_dumps(programs), strict=True))


@cache
def session(program):
    return dumps()[program].session()


@cache
def on_h100s(program):
    return real_dumps([program])[0].session()


def without_shardings(program, folder):
    """Its dump as it is without --xla_dump_hlo_pass_re."""
    for name, data in dumps()[program].files().items():
        if "spmd" not in name:
            (folder / name).write_bytes(data)
    return dump_session(folder)


def parts(program):
    return [part for row in session(program).collectives() for part in row.parts]


def first_line(function):
    """The child that compiles gets the function without its file."""
    return f"<dynamic-code>:{function.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize(("program", "expected"), WRITTEN)
def test_written_collectives_have_the_axes_and_sizes_that_jax_was_given(program, expected):
    record = explanation(session(program))
    (row,) = record["collectives"]
    assert (row["kind"], row["axes"], row["bytes"], row["executions"]) == expected
    assert record["totals"]["collective_bytes"] == row["bytes"] * row["executions"]
    assert row["why"].startswith("You wrote it")
    assert row["seconds"] is None


@pytest.mark.parametrize(("program", "wanted"), RESHARDED)
def test_a_reshard_is_traced_to_the_argument_and_the_constraint(program, wanted):
    assert str(session(program).mesh()) == ", ".join(
        f"{name}={size}" for name, size in program.mesh.items() if size > 1
    )
    for part in parts(program):
        assert (part.has.spec, part.has.because) == (
            spec_text(program.specs[0]),
            "the argument `batch`",
        )
        assert part.wanted.spec == spec_text(wanted)
        assert part.wanted.because.startswith("the constraint at ")


@pytest.mark.parametrize("program", CHAINS + AMBIGUOUS)
def test_inferred_shardings_are_those_that_xla_dumps(program, tmp_path):
    recorded = collectives(session(program))
    inferred = collectives(without_shardings(program, tmp_path))

    def causes(whole):
        found = (part for row in whole.collectives for part in row.parts)
        return [(it.reason, it.has and it.has.spec, it.wanted and it.wanted.spec) for it in found]

    assert causes(inferred) == causes(recorded) != []
    assert recorded.inference.startswith("Shardings are recorded by XLA")
    assert "--xla_dump_hlo_pass_re" in inferred.inference


def test_fsdp_gathers_weights_and_sums_partial_products_without_an_accident():
    whys = [part.why for part in parts(FSDP)]
    for name in "up", "down":
        assert any(
            why.startswith(f"A slice of `weights['{name}']` is P('x', 'y').") for why in whys
        )
    assert any("sums the partial products over y" in why for why in whys)
    # Propagation splits the backward carry over y, and XLA does not. No cause may rest on that.
    assert all("for the add" in part.why for part in parts(FSDP) if part.reason == "unknown")
    assert session(FSDP).accidents() == session(BY_HAND).accidents() == []
    assert [part.wanted.spec for part in parts(BY_HAND)] == ["P()"]


def test_a_constraint_is_one_accident_with_the_gathers_of_both_passes():
    (found, *_) = find_modules(example_dump(dumped_examples()[0].name))
    (accident,) = open_session(found, Variant()).accidents()
    assert len(accident.collectives) == 2


def test_a_stray_constraint_is_the_first_accident(capsys):
    first = session(STRAY).accidents()[0]
    assert (first.kind, first.source) == ("replicated", first_line(regather))
    assert "in regather" in first.title
    # Propagation alone also splits the carry over y, which the gather's operand rules out.
    assert "is P('x', None)" in first.why
    assert any(first.title in each.detail for each in summary(session(STRAY)).findings)
    charged = {f"{it['file']}:{it['line']}": it for it in explanation(session(STRAY))["lines"]}
    assert charged[first.source]["collective_bytes"] == first.bytes
    print_collectives(session(STRAY))
    assert "Probably an accident" in capsys.readouterr().out


@pytest.mark.parametrize("program", DROPS_THE_BATCH)
def test_a_constraint_on_a_product_that_gathers_its_operands_batch_is_an_accident(program):
    (accident,) = session(program).accidents()
    line = constrains_a_product.__code__.co_firstlineno + 2
    assert (accident.kind, accident.source) == ("replicated", f"<dynamic-code>:{line}")
    assert accident.bytes == 1024 * SIZE * 4
    assert session(KEEPS_THE_BATCH).accidents() == []


@pytest.mark.parametrize("program", [FSDP, STRAY, *DROPS_THE_BATCH])
def test_a_collective_has_the_same_line_in_every_view(program):
    record = explanation(session(program))
    kernels = {it["id"]: it["source"] for it in record["kernels"]}
    lines = {id: f"{it['file']}:{it['line']}" for it in record["lines"] for id in it["kernel_ids"]}
    for row in record["collectives"]:
        assert kernels[row["kernel"]] == lines[row["kernel"]] == row["source"]


def test_compare_names_the_collective_that_one_side_adds():
    compared = costs(session(FSDP), session(STRAY))
    added = compared.collectives[0]
    assert (added.what, added.left, added.right) == ("all-gather over x", 0, 1)
    assert (added.bytes, added.source) == (1024 * SIZE * 4, first_line(regather))


@pytest.mark.parametrize(
    ("program", "kind", "words"),
    [
        (ROUND_TRIP, "there and back", "from P('x', None) to P(None, 'x') and back"),
        (NO_RULE, "replicated", "no rule to run it"),
        (REMATERIALIZED, "sliced", "involuntary full rematerialization"),
    ],
)
def test_accidents(program, kind, words):
    (accident,) = session(program).accidents()
    assert accident.kind == kind
    assert words in accident.title + accident.why


def test_a_reshape_splits_an_axis_into_factors():
    rows = session(SUB_AXES).collectives()
    assert {row.over for row in rows} <= {"x", "x:(1)2", "x:(2)2"}
    assert all(row.axes == ["x"] for row in rows)
    assert parts(SUB_AXES)[0].has.spec == "P('x:(1)2', 'x:(2)2', None)"


def test_a_roll_reads_from_other_devices():
    assert {part.reason for part in parts(HALO)} == {"op"}


def test_whole_blocks_are_traded_for_a_reverse_and_halos_for_a_window():
    *halos, blocks = sorted(session(REVERSED).collectives(), key=lambda row: row.bytes)
    assert blocks.why.startswith("The reverse at ")
    assert {row.why.partition(" at ")[0] for row in halos} == {"The reduce_window_sum"}


def test_a_result_that_the_axes_do_not_divide_is_gathered_for_that():
    (row,) = (each for each in session(UNEVEN).collectives() if each.kind == "all-gather")
    assert "result wants P('y', None), since a result cannot be split unevenly" in row.why


def test_a_dump_of_every_pass_has_xlas_shardings():
    assert collectives(session(EVERY_PASS)).inference.startswith("Shardings are recorded by XLA")
    assert [it.has and it.has.spec for it in parts(EVERY_PASS)] == [
        it.has and it.has.spec for it in parts(CHAINS[0])
    ]


def test_a_gather_in_a_loop_on_h100s_is_timed_ranked_and_flagged():
    (row,) = (opened := on_h100s(LOOPED)).collectives()
    assert (row.kind, row.axes, row.bytes, row.executions) == ("all-gather", ["x"], 2 << 20, 4)
    assert row.seconds == pytest.approx(0.75 * row.bytes / 450e9)
    others = (each.seconds * each.calls for each in opened.kernels() if each.id != row.kernel)
    assert summary(opened).totals.seconds == pytest.approx(sum(others) + 4 * row.seconds)
    assert [each.kind for each in opened.accidents()] == ["loop invariant"]
    assert any(each.view == "collectives" for each in summary(opened).findings[:3])


def test_arrays_that_a_gpu_packs_into_one_all_reduce_are_its_parts():
    (row,) = on_h100s(PACKED).collectives()
    assert row.shape.startswith(f"f32[{SIZE * (SIZE + 2 * SIZE)}]")
    line = two_products.__code__.co_firstlineno
    assert sorted((part.source, part.bytes, part.reason) for part in row.parts) == [
        (f"<dynamic-code>:{line + 1}", BYTES, "partial"),
        (f"<dynamic-code>:{line + 2}", 2 * BYTES, "partial"),
    ]


@pytest.mark.parametrize("program", CONFLICTING)
def test_no_sharding_is_shown_that_the_real_shapes_rule_out(program, tmp_path):
    """Shardy settles these programs' conflicts otherwise than hloscope's propagation does."""
    recorded, inferred = session(program), without_shardings(program, tmp_path)
    for ours, theirs in zip(inferred.collectives(), recorded.collectives(), strict=True):
        for part, right in zip(ours.parts, theirs.parts, strict=True):
            assert not part.has or part.has.spec == right.has.spec
            assert not part.wanted or part.wanted.spec == right.wanted.spec
    assert any(part.has for row in inferred.collectives() for part in row.parts)
    products = [each.id for each in inferred.index(0).records.values() if each.opcode == "dot"]
    for id in products:
        assert inferred.propagated_specs(id) in ([], recorded.propagated_specs(id))


def test_an_op_that_xla_runs_on_the_whole_array_has_one_accident_for_all_its_gathers():
    opened = on_h100s(FFT)
    (accident,) = opened.accidents()
    assert "The fft" in accident.title
    assert len(accident.collectives) == len(opened.collectives()) == 2
    assert {row.parts[0].wanted.spec for row in opened.collectives()} == {"P()"}


def test_reshards_of_one_line_and_size_are_told_apart():
    rows = [row for row in on_h100s(ONE_LINE).collectives() if row.kind == "all-to-all"]
    by_row, by_column = "P('x', None)", "P(None, 'x')"
    found = [(row.parts[0].has.spec, row.parts[0].wanted.spec) for row in rows]
    assert found == [(by_row, by_column), (by_column, by_row)]


def test_overlap_calls_a_fused_collective_by_its_own_name():
    record = explanation(opened := on_h100s(PACKED))
    assert [it["name"] for it in record["overlap"]] == [it.name for it in opened.collectives()]


def test_a_partitioned_module_alone_says_what_it_can(tmp_path):
    (tmp_path / "alone.hlo").write_text(dumps()[FSDP].text("after_optimizations.txt"))
    alone, whole = dump_session(tmp_path).collectives(), session(FSDP).collectives()
    assert [(it.kind, it.group_size, it.bytes, it.executions) for it in alone] == [
        (it.kind, it.group_size, it.bytes, it.executions) for it in whole
    ]
    assert not any(part.has for row in alone for part in row.parts)
    assert any("gathers `weights['up']`" in part.why for row in alone for part in row.parts)


@pytest.mark.parametrize(
    ("middle", "words"),
    [
        (
            "cannot go from sharding {mesh['x'=4,'y'=2], [{'y'}, {'x'}]} to {mesh['x'=4,'y'=2], "
            "[{}, {'x', 'y'}]} efficiently for HLO operation %add.0 = f32[64,32]{1,0} add(%p, %p), "
            'metadata={op_name="jit(f)/add" stack_frame_id=3}. As the last resort',
            "jit(f)/add is P('y', 'x') and is wanted as P(None, ('x', 'y')).",
        ),
        (
            "was not able to go from sharding {devices=[2,4]<=[4,2]T(1,0)} to {devices=[8,1]<=[8]} "
            "without doing a full rematerialization of the tensor.",
            "An array is P('axis_1', 'axis_0') and is wanted as P(('axis_0', 'axis_1'), None)",
        ),
    ],
)
def test_the_pasted_warning_is_recognised(middle, words):
    log = (
        f"W0102 spmd_partitioner.cc:849] Involuntary full rematerialization. The compiler {middle}"
    )
    with pytest.raises(MalformedHlo, match="warning of an involuntary full") as refusal:
        find_modules(log.encode())
    assert words in str(refusal.value)


def test_arrays_of_one_size_and_line_are_told_apart_and_gathered_for_out_shardings():
    def update(weights, steps):
        return jax.tree.map(lambda w, step: w - jnp.sin(step), weights, steps)

    pair = {"up": array("f32", 64, 256), "down": array("f32", 256, 64)}
    program = Program(
        update, [pair, pair], mesh=XY, specs=[P(), P("x")], jit={"out_shardings": P()}
    )
    whys = {row.parts[0].shape: row.why for row in real_dumps([program])[0].session().collectives()}
    assert all(why.endswith("`out_shardings` wants P().") for why in whys.values())
    assert ["steps['up']" in whys[shape] for shape in sorted(whys)] == [False, True]


def test_an_all_to_all_that_a_loop_repeats_is_an_accident():
    def accumulate(w, x):
        def add(total, batch):
            gradient = jax.grad(lambda w: ((jax.nn.relu(batch @ w[0]) @ w[1]) ** 2).mean())(w)
            return jax.tree.map(jnp.add, total, gradient), None

        total, _ = lax.scan(add, jax.tree.map(jnp.zeros_like, w), x.reshape(8, -1, 512))
        return pin(total, P("x"))

    args = [[array("f32", 512, 2048), array("f32", 2048, 512)], array("f32", 4096, 512)]
    opened = on_h100s(Program(accumulate, args, "h100", mesh=XY, specs=[P(), P("x")]))
    repeated = {row.id: row.kind for row in opened.collectives() if row.executions == 8}
    flagged = [each for each in opened.accidents() if each.kind == "loop invariant"]
    assert "all-to-all" in {repeated[id] for each in flagged for id in each.collectives}


def test_a_permute_to_each_device_itself_takes_no_time_and_a_gradients_sum_may_be_jaxs():
    @jax.shard_map(in_specs=(P(), P("x")), out_specs=P("x"))
    def stays(w, x):
        return lax.ppermute(x @ w, "x", [(n, n) for n in range(4)])

    gradient = jax.grad(lambda w, x: jnp.sin(stays(w, x)).sum())
    program = Program(gradient, [SQUARE, SQUARE], "h100", mesh=XY, specs=[P(), P("x")])
    rows = on_h100s(program).collectives()
    assert {row.seconds for row in rows if row.kind == "collective-permute"} == {0}
    (summed,) = (row for row in rows if row.kind == "all-reduce")
    assert summed.why.startswith("You wrote it, or JAX derived it for a gradient")
