import subprocess
import sys

import pytest

import hloscope
from hloscope.views.graph.engine import draw

SCRIPT = """
import hloscope.server.app
from hloscope.views.graph.engine import draw
print(draw("digraph { a -> b }", "svg"), open("/proc/self/maps").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_server_draws_without_the_libraries_of_a_desktop():
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stdout
    assert printed.count('class="node"') == 2
    assert "libgvc" in printed
    assert not [name for name in ("libglib", "libgobject", "libX11") if name in printed]


def test_a_graph_that_cannot_be_read_is_our_bug():
    with pytest.raises(hloscope.CompilerBug, match="cannot read"):
        draw("digraph { a -> }", "svg")
    assert draw("digraph { a }", "svg").count('class="node"') == 1
