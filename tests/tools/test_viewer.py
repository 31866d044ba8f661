"""The HTML viewer, in headless Chromium: from PATH, or from $IRGRAPH_CHROMIUM."""

import html
import json
import os
import re
import shutil
import subprocess

import irgraph
from irgraph import Builder, DType, Graph, Origin, TensorType, ops

MARKUP = "</script><img src=x onerror=document.title='run'><!--$data"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1400,900 --dump-dom"
)
HELPERS = """
const get = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const type = (text) => {
  get("search").value = text;
  get("search").dispatchEvent(new Event("input"));
};
const press = (key) => dispatchEvent(new KeyboardEvent("keydown", {key}));
const place = (element) => element.getBoundingClientRect();
const isVisible = (element) => {
  const [box, frame] = [place(element), place(get("canvas"))];
  return box.left > frame.left && box.right < frame.right
    && box.top > frame.top && box.bottom < frame.bottom;
};
const seen = {};
"""


def operate(page, script):
    """Open the page, run `script` after it, and give what that put into `seen`."""
    browser = os.environ.get("IRGRAPH_CHROMIUM") or shutil.which("chromium")
    assert browser, "install Chromium, or name it in IRGRAPH_CHROMIUM"
    report = "document.body.textContent = JSON.stringify(seen);"
    with page.open("a", encoding="utf-8") as file:
        file.write(f"<script>{{{HELPERS}{script}{report}}}</script>")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [browser, *FLAGS.split(), *as_root, profile, page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout, re.DOTALL)[1]))


def test_steps_searches_and_keeps_names_as_text(cli, network, tmp_path):
    page, name = tmp_path / "graph.html", json.dumps(MARKUP)
    network.write_text(network.read_text().replace("%relu", f"%{name}").replace("net(", f"{name}("))
    passes = "batch-norm-to-scale-bias,assign-layout"
    assert cli("dump-ir", network, "--passes", passes, "-o", page)[0] == 0
    assert not re.search(r"https?:|\b(href|src)=\"", page.read_text(encoding="utf-8"))
    seen = operate(
        page,
        """
        seen.stages = texts("option");
        seen.lifted = [texts(".kind"), texts(".type")[1], all(".edge").length];
        all(".node")[2].dispatchEvent(new MouseEvent("click"));
        seen.clicked = get("statements").textContent;
        get("next").click();
        seen.stepped = [texts(".changed .kind"), texts(".selected .kind")];
        press("ArrowRight");
        seen.last = [get("summary").textContent, get("next").disabled, texts(".type")];
        type("ONERROR");
        seen.found = [texts("#results li"), isVisible(all(".match")[0])];
        seen.markup = [all("img").length, document.title, get("model").textContent];
        """,
    )
    assert seen["stages"] == ["0 lifted", "1 batch-norm-to-scale-bias", "2 assign-layout"]
    kinds = ["input", "conv", "batch_norm", "relu", "conv", "tanh", "softplus", "output"]
    assert seen["lifted"] == [kinds, "f32[N:n,H:h,W:w,C:4]", 7]
    assert "= batch_norm(%conv" in seen["clicked"]
    assert seen["stepped"] == [["scale_bias"], ["scale_bias"]]
    assert "2 transposes" in seen["last"][0]
    assert seen["last"][1]
    assert "f32[N:n,C:4,H:h,W:w]" in seen["last"][2]
    assert seen["found"] == [[f"{MARKUP} · relu"], True]
    assert seen["markup"] == [0, MARKUP, MARKUP]


def cells(count):
    """Like NASNet: each cell has five branches, which read the two cells before it."""
    graph = Graph()
    b = Builder(graph)
    earlier = last = graph.add_input("x", TensorType(DType.F32, (1, 8, 8, 4), "NHWC"))
    for cell in range(count):
        b.origin, branches = Origin(f"cell_{cell}"), []
        for depth in range(1, 6):
            x = (earlier, last)[depth % 2]
            for _ in range(depth * 3):
                x = b.emit(ops.Tanh(x))
            branches.append(b.reduce(ops.ReduceSum, b.add(x, last), [3], keepdims=True))
        earlier, last = last, b.concat(branches[1:], 3)
        last.name = f"joined_{cell}"
    graph.set_outputs({"y": last})
    return graph


def test_a_large_graph_is_drawn_without_overlaps(cli, tmp_path):
    irgraph.save_ir(graph := cells(20), tmp_path / "large.ir")
    assert cli("dump-ir", tmp_path / "large.ir", "-o", tmp_path / "large.html")[0] == 0
    seen = operate(
        tmp_path / "large.html",
        """
        const boxes = all(".node").map(place);
        const meet = (a, b) => a.left < b.right && b.left < a.right
          && a.top < b.bottom && b.top < a.bottom;
        seen.count = boxes.length;
        seen.overlaps = boxes.filter((a) => boxes.some((b) => a !== b && meet(a, b))).length;
        seen.startsAtInput = isVisible(all(".node")[0]);
        type("joined_1");
        seen.found = [get("matches").textContent, texts(".selected text")[1]];
        seen.goesThere = isVisible(all(".node.selected")[0]);
        get("search").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
        seen.next = texts(".selected text")[1];
        get("fit").click();
        seen.fits = all(".node rect").every(isVisible);
        """,
    )
    assert seen == {
        "count": len(graph) + 2,
        "overlaps": 0,
        "startsAtInput": True,
        "found": ["11 found", "joined_1"],
        "goesThere": True,
        "next": "joined_10",
        "fits": True,
    }
