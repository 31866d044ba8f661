"""The parts of the benchmarks that need no zoo."""

from xml.etree import ElementTree

import pytest

from benchmarks import scaling
from benchmarks.measuring import MB, ProcessError, measure_compiling, measure_python, session
from benchmarks.report import Table, publish
from tests.support.numerics import assert_close


def test_peak_memory_is_that_of_the_child_alone():
    idle, busy = (measure_python("-c", f"b'x' * {size}").memory for size in (1, 100 * MB))
    assert idle < 50 * MB
    assert 90 * MB < busy - idle < 110 * MB


def test_a_failed_process_is_not_a_measurement():
    with pytest.raises(ProcessError, match="no luck"):
        measure_python("-c", "raise SystemExit('no luck')")


@pytest.mark.parametrize("shape", scaling.SHAPES)
def test_the_generated_graphs_compile_to_their_numbers(shape, tmp_path):
    x, y = scaling.write_graph(tmp_path / "graph.pb", scaling.SHAPES[shape], 40)
    measure_compiling(tmp_path / "graph.pb", "onnx", tmp_path / "graph.onnx")
    assert_close(session(tmp_path / "graph.onnx")(x), [y])


def test_publishing_replaces_only_its_own_section(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- a -->\nstale\n<!-- /a -->\nAfter\n")
    table = Table("Caption", [{"Model": "m"}, {"Model": "n", "Gain": "2x"}], {"m": 0.5, "n": 2})
    table.add_mean({"Gain": [2, 8]})
    publish(page, "a", [table])
    text = page.read_text()
    assert text.startswith("Before\n<!-- a -->")
    assert "<!-- /a -->\nAfter\n" in text
    publish(page, "b", [table])
    assert page.read_text().count("Measured on") == 1
    assert "stale" not in text
    assert "| m |  |\n| n | 2x |\n| **Geometric mean** | **4.00x** |" in text
    labels = [element.text for element in ElementTree.parse(tmp_path / "charts/a.svg").iter()]
    assert {"m", "0.5x", "n", "2x"} <= set(labels)
