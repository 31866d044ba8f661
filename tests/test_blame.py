"""A bug of ours is reported as ours, and one in a plugin is not."""

import pytest

import irgraph
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.common.traversal import post_order, reachable


def run(code, module):
    with errors_at("m.h5"), errors_at("layer a"), blaming_the_model("its config is malformed"):
        exec(code, {"__name__": module, "graph": irgraph.Graph(), "ops": irgraph.ops})


@pytest.mark.parametrize("code", ["typo", "assert False", "graph.typo", "ops.Typo"])
def test_our_bugs(code):
    with pytest.raises(irgraph.InternalError, match=r"layer a .* bug in irgraph"):
        run(code, "irgraph.frontends.layers")


@pytest.mark.parametrize("code", ["None.items()", "{}['units']", "1 / 0", "int('x')"])
def test_bad_settings(code):
    with pytest.raises(irgraph.ModelError, match=r"^m\.h5: layer a: its config is malformed"):
        run(code, "irgraph.frontends.layers")


@pytest.mark.parametrize(
    ("code", "error"), [("typo", NameError), ("graph.typo", irgraph.ModelError)]
)
def test_a_plugins_bugs(code, error):
    with pytest.raises(error):
        run(code, "my_plugin")


def test_searches_visit_each_item_once():
    edges = {0: [1, 2, 1], 1: [3], 2: [3, 0], 3: []}
    assert reachable([0, 0], edges.get) == [0, 1, 2, 3]
    assert post_order([0], (edges | {2: [3]}).get) == [3, 1, 2, 0]
    with pytest.raises(irgraph.ModelError, match="layer 0 depends on its own output"):
        post_order([0], edges.get)
