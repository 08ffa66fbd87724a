"""Whether two instructions share a kernel, and why: for a dump, from XLA's log where it tells."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from hloscope import labels
from hloscope.dumps.fusion_log import FusionLog, Verdict
from hloscope.dumps.routes import Route, is_alias, kernel_around, routes_through, routes_to
from hloscope.dumps.transitions import step_of
from hloscope.ir import Instruction
from hloscope.ir.index import ModuleIndex
from hloscope.ir.tiling import stored_bytes
from hloscope.memo import memoized
from hloscope.ops.traits import ASYNC_START, CONTROL_FLOW, NO_WORK, OPAQUE
from hloscope.sessions.answers import FusionAnswer, Refused
from hloscope.sessions.session import Session

Kernels = dict[int, Instruction]

_NO_LOG = "Only a GPU dump made with `--xla_dump_hlo_pass_re=.*` holds XLA's reasons."


def refusals(session: Session, log: FusionLog) -> list[Refused]:
    if (step := log.step) is None:
        return []
    found = []
    for decision in session.decisions(step):
        if decision.declined and decision.subjects:
            hlo = session.index(step)
            writer = kernel_around(hlo, decision.subjects[0])
            if _could_be_saved(session, hlo, writer):
                size = stored_bytes(writer.shape)
                found.append(Refused(writer.id, writer.name, step, size, decision.why))
    return sorted(found, key=lambda each: -each.bytes)


def _could_be_saved(session: Session, hlo: ModuleIndex, writer: Instruction) -> bool:
    """Whether a fusion could keep its array out of memory, and no later pass has made one."""
    if writer.opcode in NO_WORK or _runs_alone(writer):
        return False
    routes = list(routes_through(hlo, writer))
    for route in routes:
        is_result = route.reader.id == hlo.homes[writer.id].root_id and is_alias(route.reader)
        if is_result or _barrier(route) or route.reader.opcode in CONTROL_FLOW:
            return False
    own = _kernels(session, writer).keys()
    return any(not own or own.isdisjoint(_kernels(session, it.reader)) for it in routes)


def answer(session: Session, log: FusionLog, one: int, other: int) -> FusionAnswer:
    a, b, final = session.instruction(one), session.instruction(other), session.final
    is_backwards = a.id not in b.operands and not _routes(session, a, b) and _routes(session, b, a)
    if b.id in a.operands or is_backwards:
        a, b = b, a
    ends = labels.ref(a), labels.ref(b)
    if _is_inlined(session, a) or _is_inlined(session, b):
        if not (inside := _at_these_calls(session, a, b)):
            why = "Nothing tells which inlined ops are those of this call: ask at a later step."
            return FusionAnswer(*ends, None, why, provenance=session.provenance)
        a, b = inside
    of_a, of_b = (_kernels(session, each) for each in (_giver(session, a), _taker(session, b)))
    shared = next((it for it in of_a.values() if it.id in of_b and not is_alias(it)), None)
    routes = [] if shared else _routes(session, a, b)

    def inferred(why: str) -> FusionAnswer:
        return FusionAnswer(*ends, shared is not None, why, provenance=session.provenance)

    def recorded(verdict: Verdict, inference: str = "") -> FusionAnswer:
        return replace(
            inferred(f"{verdict.why}."),
            unfused_seconds=verdict.score.unfused if verdict.score else None,
            fused_seconds=verdict.score.fused if verdict.score else None,
            provenance="recorded by XLA",
            inference=inference or verdict.inference,
        )

    if not (of_a and of_b):
        gone = b if of_a else a
        steps = [each.step for each in session.mentions(gone.id) if each.verb == "removed it"]
        remover = session.author(steps[0]) if steps else "XLA"
        return inferred(f"{gone} is in no kernel, as {remover} removes it.")
    if shared:
        verdict = _joining(session, log, a, b, shared)
        since = "" if verdict else _since(session, a, b)
        return recorded(verdict) if verdict else inferred(f"Both are in {shared}{since}.")
    for route in routes:
        if verdict := _refusal(session, log, route):
            return recorded(verdict, _barrier_met(log, verdict) or _barrier(route))
    if routes:
        return inferred(_why_apart(routes[0], has_log=bool(log.verdicts)))
    first, second = (next(iter(each.values())) for each in (of_a, of_b))
    for each in first, second:
        if each.opcode in NO_WORK:
            return inferred(_names_memory(each))
    if final.homes[first.id] is not final.homes[second.id]:
        return inferred(f"{first} and {second} are in different computations.")
    return inferred(f"The kernels {first} and {second} pass no array to each other.")


def _why_apart(route: Route, has_log: bool) -> str:
    for each in route.writer, route.reader:
        if each.opcode in NO_WORK:
            return _names_memory(each)
    for each in route.writer, route.reader:
        if _runs_alone(each):
            return f"{each} is {_kind(each)}, which XLA runs by itself."
    unknown = "No entry of XLA's log is known to be about that." if has_log else _NO_LOG
    passing = f"{route.writer} writes its result to memory, and {route.reader} reads it."
    return f"{passing} {_barrier(route) or unknown}"


def _names_memory(each: Instruction) -> str:
    return f"{each} is {_kind(each)}: it names memory, and is no work to share."


def _kind(each: Instruction) -> str:
    return f"{'an' if each.opcode[0] in 'aeiou' else 'a'} {each.opcode}"


def _runs_alone(each: Instruction) -> bool:
    return each.opcode in OPAQUE or labels.category(each.opcode) in ("library", "control")


def _barrier(route: Route) -> str:
    """A sentence on the barrier that the array passes, if any. XLA later leaves only its tuple."""
    for each in route.aliases:
        if each.opcode == "opt-barrier":
            return f"It passes the optimisation barrier {each}, and nothing fuses across that."
    for each in route.aliases:
        if each.opcode == "tuple":
            return f"It passes the tuple {each}, and nothing fuses across that."
    return ""


def _barrier_met(log: FusionLog, verdict: Verdict) -> str:
    """The same for the module as the pass met it, since the result keeps no barriers."""
    hlo = log.module_before
    if not (hlo and verdict.reason):
        return ""
    roots = (each for each in hlo.records.values() if each.name == verdict.producer.root)
    routes = (route for root in roots for route in routes_through(hlo, root))
    passing = (it for it in routes if any(each.opcode == "opt-barrier" for each in it.aliases))
    return next(map(_barrier, passing), "")


def _kernels(session: Session, each: Instruction) -> Kernels:
    """By id, the kernels of the result that compute it, or the instruction itself if unfused."""
    hlo = session.final
    ids = _counterparts(session, each.id)
    kernels = (kernel_around(hlo, id) for id in ids if hlo.is_reached(id))
    return {kernel.id: kernel for kernel in kernels}


@memoized
def _counterparts(session: Session, id: int) -> list[int]:
    return session.lineage.counterparts(id, session.last)


def _giver(session: Session, each: Instruction) -> Instruction:
    """What a question about a producer means: past a fusion's parameter, lost aliases and calls."""
    hlo = session.index(step_of(each.id))
    while True:
        caller = hlo.caller(each.id) if each.opcode == "parameter" else None
        is_border = caller and (caller.opcode == "fusion" or caller.opcode in ASYNC_START)
        if caller and is_border and (operand := hlo.operand(caller, each.attrs["number"])):
            each = operand
        elif _is_inlined(session, each) and hlo.maker(each.id) is not each:
            each = hlo.maker(each.id)
        elif is_alias(each) and not _kernels(session, each):
            maker = hlo.maker(each.id)
            each = maker if maker is not each else hlo.records[each.operands[0]]
        else:
            return each


def _is_inlined(session: Session, each: Instruction) -> bool:
    """Whether it is a call that the result no longer has."""
    return each.opcode == "call" and all(
        kernel.opcode != "call" for kernel in _kernels(session, each).values()
    )


def _reader_within(session: Session, each: Instruction, given: Instruction) -> Instruction:
    """For a call, the op in it that reads `given`. JAX makes calls of `where`, `relu` and more."""
    hlo = session.index(step_of(each.id))
    while _is_inlined(session, each) and given.id in each.operands:
        if not (bodies := hlo.callees(each)):
            break
        position = each.operands.index(given.id)
        inside = (it for it in bodies[0].parameters if it.attrs["number"] == position)
        given = next(inside, given)
        if given.id not in bodies[0] or not (users := bodies[0].users(given)):
            break
        each = users[0]
    return each


def _at_these_calls(
    session: Session, producer: Instruction, consumer: Instruction
) -> tuple[Instruction, Instruction] | None:
    """The ops inside that meet. Where others call a function too, its clones for this edge."""
    hlo = session.index(step_of(producer.id))
    ends = _giver(session, producer), _reader_within(session, consumer, producer)
    outside = hlo.home(producer.id), hlo.home(consumer.id)
    shared = [it for it in ends if hlo.home(it.id) not in outside and hlo.callers(it.id)[1:]]
    if not shared:
        return ends
    for step in range(step_of(producer.id) + 1, session.reached):
        if all(session.lineage.counterparts(each.id, step)[1:] for each in shared):
            later = session.index(step)
            givers, takers = (session.lineage.counterparts(each.id, step) for each in ends)
            given = {later.source(id).id: later.records[id] for id in givers}
            edges = [
                (given[source], later.records[id])
                for id in takers
                for source in {later.source(it).id for it in later.records[id].operands} & {*given}
            ]
            return edges[0] if len(edges) == 1 else None
    return None


def _taker(session: Session, each: Instruction) -> Instruction:
    """What a question about a consumer means: for an alias that XLA drops, its first reader."""
    if is_alias(each) and not _kernels(session, each):
        routes = routes_through(session.index(step_of(each.id)), each)
        return next((route.reader for route in routes), each)
    return each


def _routes(session: Session, producer: Instruction, consumer: Instruction) -> list[Route]:
    """The arrays that pass between the two's kernels: only the producer's own, if that does."""
    hlo, giver = session.final, _giver(session, producer)
    takers = _kernels(session, _taker(session, consumer))
    givers = _kernels(session, giver)
    found = [
        route
        for taker in takers.values()
        for route in _into(hlo, taker)
        if any(map(route.comes_by, givers))
    ]
    result = session.index(step_of(giver.id)).first_result(giver)
    own = {hlo.source(id).id for id in _counterparts(session, result.id)}
    return [route for route in found if hlo.source(route.output.id).id in own] or found


def _into(hlo: ModuleIndex, each: Instruction) -> Iterator[Route]:
    is_passed_on = is_alias(each) and each.id != hlo.homes[each.id].root_id
    return routes_through(hlo, each) if is_passed_on else routes_to(hlo, each)


def _refusal(session: Session, log: FusionLog, route: Route) -> Verdict | None:
    """The log's last entry for what computes this array, if it is about this reader too."""
    hlo = session.final
    names = (_logged_name(session, log, it.id) for it in _makers(hlo, route.writer, route.output))
    verdict = next(filter(None, map(log.refusal, names)), None)
    readers = [route.reader]
    for each in readers:  # grows as it goes
        if each.opcode == "fusion" or each.opcode in ASYNC_START:
            readers += [inner for body in hlo.callees(each) for inner in body.instructions]
    readers += route.aliases
    known = {_logged_name(session, log, each.id) for each in readers} - {""}
    if verdict and verdict.score:
        return verdict if any(known & user.members for user in verdict.score.users) else None
    return verdict if known else None


def _makers(hlo: ModuleIndex, kernel: Instruction, output: Instruction) -> Iterator[Instruction]:
    """The instructions of a kernel that give this output, outermost first."""
    is_outside = hlo.homes[output.id] is hlo.homes[kernel.id]
    wrapped = hlo.callees(kernel) if kernel.opcode in ASYNC_START and is_outside else []
    each = hlo.maker(wrapped[0].root_id if wrapped else output.id)
    while kernel_around(hlo, each.id) is kernel or each is output:
        yield each
        if not is_alias(each):
            return
        each = hlo.maker(each.operands[0])


def _roots(hlo: ModuleIndex, kernel: Instruction) -> Iterator[Instruction]:
    """The results of its fusion, and of the fusions in that."""
    wrappers = [kernel]
    for wrapper in wrappers:  # grows as it goes
        for body in hlo.callees(wrapper):
            yield from body.results
            wrappers += [each for each in body.instructions if each.opcode == "fusion"]


def _joining(
    session: Session, log: FusionLog, a: Instruction, b: Instruction, kernel: Instruction
) -> Verdict | None:
    hlo = session.final
    roots = {
        _logged_name(session, log, each.id)
        for root in _roots(hlo, kernel)
        for each in _makers(hlo, kernel, root)
    }
    one, other = (
        _logged_name(session, log, session.index(step_of(each.id)).first_result(each).id)
        for each in (_giver(session, a), _taker(session, b))
    )
    return log.joining(one, other, roots) if one != other else None


@memoized
def _logged_name(session: Session, log: FusionLog, id: int) -> str:
    """The name that it, or the fusion around it, had as the pass began. Empty if made later."""
    if log.step is None or not log.verdicts or (hlo := log.module_before) is None:
        return ""
    before = log.step - 1
    if step_of(id) <= before:
        ids = session.lineage.counterparts(id, before)
    else:
        clones = session.lineage.ancestors(id, rewrites=False)
        ids = [*islice((each for each in clones if step_of(each) <= before), 1)]
    names = (kernel_around(hlo, each).name for each in ids if each in hlo.records)
    return next(names, "")


def _since(session: Session, a: Instruction, b: Instruction) -> str:
    """A clause that names the pass which first put both into one fusion."""
    mentions = (mention for each in (a, b) for mention in session.mentions(each.id))
    for step in sorted({mention.step for mention in mentions if mention.verb == "fused it"}):
        hlo = session.index(step)
        of_a, of_b = (
            {kernel_around(hlo, id).id for id in ids if id in hlo.records}
            for ids in (session.lineage.counterparts(each.id, step) for each in (a, b))
        )
        if of_a & of_b:
            return f", by the work of {session.author(step)}"
    return ""
