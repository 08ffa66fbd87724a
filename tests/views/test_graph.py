import xml.etree.ElementTree as ET

import pytest

from hloscope.views.graph.graphviz import as_dot, as_svg, positioned
from hloscope.views.graph.model import Viewpoint
from support.sessions import example_session, id_of, layered_model, session_of, shown_ids


def titles(graph):
    return [node.title for node in graph.nodes]


def marks(graph):
    return {node.title: node.mark for node in graph.nodes if node.mark}


def test_a_small_module_is_drawn_whole_from_top_to_bottom():
    graph = positioned(example_session("layout_copy"), 0, Viewpoint())
    assert titles(graph) == ["x", "w", "scores", "ROOT squashed"]
    boxes = {node.key: node.box for node in graph.nodes}
    assert len(graph.edges) == 3
    for edge in graph.edges:
        assert boxes[edge.source].y + boxes[edge.source].height < boxes[edge.target].y


def test_constants_are_rows_of_their_users():
    graph = positioned(example_session("simplify"), 0, Viewpoint())
    (scaled,) = [node for node in graph.nodes if node.title == "scaled"]
    assert [row.text for row in scaled.inputs] == ["1"]
    assert not {"one", "ones"} & set(titles(graph))


def test_the_focus_is_never_folded():
    session = example_session("simplify")
    assert "one" in titles(positioned(session, 0, Viewpoint(focus=id_of(session, "one"))))


def test_loose_instructions_do_not_keep_the_layers_closed():
    unused = "".join(f"p{n} = f32[] parameter({n})\n" for n in range(2, 90))
    loose = "".join(f'k{n} = f32[8,8] abs(x), metadata={{op_name="s{n}/op"}}\n' for n in range(3))
    text = layered_model(20).replace("mask =", f"{unused}{loose}mask =")
    assert {"layer_7", "unused parameters"} <= set(
        titles(positioned(session_of(text), 0, Viewpoint()))
    )


def test_a_decision_shows_what_it_removed_and_rewired():
    session = example_session("simplify")
    graph = positioned(session, session.step_number("simplify"), Viewpoint(decision=0))
    assert marks(graph) == {"turned": "removed", "back": "removed", "scaled": "changed"}
    assert sum(edge.kind == "removed" for edge in graph.edges) == 3


def test_a_fusion_opens_around_its_instructions_and_closes():
    session = example_session("softmax")
    step = session.step_number("fusion")
    opened = positioned(session, step, Viewpoint())
    (cluster,) = opened.clusters
    assert {"row_max", "weights", "probabilities"} <= set(titles(opened))
    closed = positioned(session, step, Viewpoint(toggled=(cluster.id,)))
    assert [node.category for node in closed.nodes] == ["value", "fusion"]


def test_an_instruction_in_a_loop_is_found_there():
    session = example_session("loop_layout")
    graph = positioned(session, 0, Viewpoint(focus=id_of(session, "mixed")))
    assert [place.title for place in graph.crumbs] == ["main", "body"]


def test_a_large_module_opens_on_its_layers():
    graph = positioned(session_of(layered_model(20)), 0, Viewpoint())
    assert [t for t in titles(graph) if t.startswith("layer")] == [f"layer_{n}" for n in range(20)]
    (last,) = [node for node in graph.nodes if node.title == "layer_19"]
    assert [row.text for row in last.inputs] == ["↑ layer_0"]  # which computes the mask


@pytest.mark.parametrize("scopes", [True, False])
@pytest.mark.parametrize("layers", [5, 60, 300])
def test_every_view_is_small_and_groups_lead_to_every_instruction(layers, scopes):
    session = session_of(layered_model(layers, scopes))
    wanted, viewpoint = id_of(session, f"v{layers - 2}_17"), Viewpoint()
    located = positioned(session, 0, Viewpoint(focus=wanted))
    assert wanted in shown_ids(located)
    for crumb in located.crumbs[1:]:
        graph = positioned(session, 0, viewpoint)
        assert 2 <= len(graph.nodes) <= 48
        assert crumb in [place for node in graph.nodes for place in node.inside]
        viewpoint = Viewpoint(computation=crumb.computation, scope=tuple(crumb.scope))
    assert titles(positioned(session, 0, viewpoint)) == titles(located)
    assert len(located.nodes) <= 160


def test_a_neighbourhood_crosses_groups():
    session = session_of(layered_model(20))
    graph = positioned(session, 0, Viewpoint(focus=id_of(session, "v7_39"), near=True))
    assert {"v7_38", "v7_39", "v8_0"} <= set(titles(graph))
    assert len(graph.nodes) <= 25


def test_a_module_with_wrong_shapes_and_a_missing_callee_is_drawn():
    text = "ENTRY e {\n x = f32[2]{7} parameter(0)\n ROOT y = s8[3] fusion(x), calls=absent\n}"
    assert titles(positioned(session_of(text), 0, Viewpoint())) == ["x", "ROOT y"]


def test_text_from_the_module_stays_text():
    target = r"\"];<script>&lt;\\N"
    session = session_of(
        f'ENTRY e {{\n ROOT y = f32[] custom-call(), custom_call_target="{target}"\n}}'
    )
    drawn = ET.fromstring(as_svg(session, 0, Viewpoint()))
    texts = [each.text for each in drawn.iter("{http://www.w3.org/2000/svg}text")]
    assert f'"{target}"' in texts
    assert not [each for each in drawn.iter() if "script" in each.tag]
    assert as_dot(session, 0, Viewpoint()).startswith("digraph")
