"""Edits of a computation, which shares its tables with its clones."""

import pickle
import random

import pytest

import hloscope
from hloscope.ir.computation import Computation, per_computation

TEXT = """ENTRY main {
  p = f32[] parameter(0)
  a = f32[] negate(p)
  b = f32[] sine(p), control-predecessors={a}
  dead = f32[] cosine(p), control-predecessors={b}
  ROOT c = f32[] add(a, b)
}"""
P, A, B, DEAD, C = range(5)

EDITS = {
    "put": lambda body: body.put(body[P]._replace(id=9, name="q", attrs={"number": 1})),
    "replace_operand": lambda body: body.replace_operand(C, A, B),
    "remove": lambda body: body.remove(DEAD),
    "add_control_edge": lambda body: body.add_control_edge(DEAD, C),
    "reorder": lambda body: body.reorder([P, A, B, C, DEAD]),
}


def state(body):
    neighbours = body.users, body.control_predecessors, body.control_successors
    return body.parameters, [(x, *(of(x) for of in neighbours)) for x in body.instructions]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("edited", range(3))
def test_an_edit_reaches_no_other_clone(edit, edited):
    original = hloscope.parse(TEXT).entry
    before, clone = state(original), original.clone()
    bodies = [original, clone, clone.clone()]
    EDITS[edit](bodies[edited])
    assert [state(body) == before for body in bodies] == [n != edited for n in range(3)]


@pytest.mark.parametrize("edit", [*EDITS.values(), lambda body: setattr(body, "root_id", B)])
def test_clones_share_what_is_worked_out_until_an_edit(edit):
    token = per_computation(lambda body: object())
    original = hloscope.parse(TEXT).entry
    clone = original.clone()
    first = token(clone)
    assert token(original) is first
    edit(clone)
    assert token(clone) is not first
    assert token(original) is first


@pytest.mark.parametrize("edit", EDITS)
def test_users_that_a_clone_has_listed_outlast_its_edit(edit):
    ops = hloscope.parse(TEXT).entry.instructions
    original = Computation.of("main", ops, C, is_in_post_order=True)
    users = {x.id: [y.id for y in ops if x.id in y.operands] for x in ops}
    clone = original.clone()
    clone.user_ids(P)
    EDITS[edit](clone)
    assert {id: original.user_ids(id) for id in users} == users


def test_callers_and_opcodes_follow_edits_and_stay_apart_in_clones():
    rng, bodies = random.Random(0), [hloscope.parse(TEXT).entry]
    like = bodies[0][A]
    for id in range(10, 400):
        body, attrs = rng.choice(bodies), rng.choice([{}, {"to_apply": f"f{id % 7}"}])
        added = [each for each in body.records if each >= 10]
        match rng.randrange(6):
            case 0:
                bodies.append(body.clone())
            case 1:
                body.reorder(rng.sample(list(body.records), len(body)))
            case 2 if added:
                body.remove(rng.choice(added))
            case kind:
                place = rng.choice(added) if kind == 3 and added else id
                body.put(like._replace(id=place, opcode=f"op{id % 50}", attrs=attrs))
        for each in bodies:
            callers = [x for x in each.instructions if x.callees]
            assert each.callers == callers
            assert set(each.callees) == {x.attrs["to_apply"] for x in callers}
            assert each.possible_opcodes >= {x.opcode for x in each.instructions}


def test_operands_of_a_wide_tuple_are_replaced_as_put_would():
    choose, count = random.Random(0).choice, 100
    lines = [f"p{n} = f32[] parameter({n})" for n in range(count)]
    shape, names = ", ".join(["f32[]"] * count), ", ".join(f"p{n}" for n in range(count))
    text = "\n".join(["ENTRY main {", *lines, f"ROOT t = ({shape}) tuple({names})", "}"])
    quick, plain = hloscope.parse(text).entry, hloscope.parse(text).entry
    for turn in range(300):
        old, new = choose(plain.root.operands), choose(range(count))
        changed = plain.root.with_operands(
            tuple(new if x == old else x for x in plain.root.operands)
        )
        plain.put(changed)
        if turn % 7:
            quick.replace_operand(quick.root_id, old, new)
        else:
            quick.put(changed)
        assert state(quick) == state(plain)


def test_an_earlier_version_of_a_wide_tuple_keeps_its_operands():
    names = [f"p{n}" for n in range(100)]
    lines = [f"{name} = f32[] parameter({n})" for n, name in enumerate(names)]
    entry = hloscope.parse("\n".join([*lines, f"ROOT t = tuple({', '.join(names)})"])).entry
    first, *others = entry.root.operands
    versions = []
    for id in others:
        entry.replace_operand(entry.root_id, id, first)
        versions.append(entry.root)
    for done, version in enumerate(versions, 1):
        expected = version.with_operands((first,) * (done + 1) + tuple(others[done:]))
        assert version == expected == version == pickle.loads(pickle.dumps(version))
