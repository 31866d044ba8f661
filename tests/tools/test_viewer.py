"""The HTML viewer, in headless Chromium: from PATH, or from $IRGRAPH_CHROMIUM."""

import html
import json
import os
import re
import shutil
import subprocess

import keras

import irgraph
from irgraph import Builder, DType, Graph, Origin, TensorType, ops
from tests.support.keras_models import randomize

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


def operate(original, script, address=""):
    """Open the page, run `script` after it, and give what that put into `seen`."""
    browser = os.environ.get("IRGRAPH_CHROMIUM") or shutil.which("chromium")
    assert browser, "install Chromium, or name it in IRGRAPH_CHROMIUM"
    report = "document.body.textContent = JSON.stringify(seen);"
    page = shutil.copy(original, original.with_name("operated.html"))
    with page.open("a", encoding="utf-8") as file:
        file.write(f"<script>{{{HELPERS}{script}{report}}}</script>")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [browser, *FLAGS.split(), *as_root, profile, page.as_uri() + address]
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
        seen.removed = [texts(".ghost text"), texts("#results li"), get("gone").textContent];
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
    assert seen["removed"][:2] == [["batch_norm", "norm"], ["norm · batch_norm → scale_bias"]]
    assert "= batch_norm(%conv" in seen["removed"][2]
    assert "2 transposes" in seen["last"][0]
    assert seen["last"][1]
    assert "f32[N:n,C:4,H:h,W:w]" in seen["last"][2]
    assert seen["found"] == [[f"{MARKUP} · relu"], True]
    assert seen["markup"] == [0, MARKUP, MARKUP]


def test_a_layer_is_followed_through_every_pass_and_back(cli, tmp_path):
    model, page = tmp_path / "model.keras", tmp_path / "model.html"
    randomize(keras.applications.MobileNetV2((32, 32, 3), 0.35, weights=None)).save(model)
    assert cli("dump-ir", model, "--target", "onnx", "-o", page)[0] == 0
    seen = operate(
        page,
        """
        const selection = () => {
          const [node, ...others] = all(".node.selected");
          const isShown = others.length === 0 && isVisible(node);
          return isShown && `${node.children[1].textContent} ${get("selection").textContent}`;
        };
        for (const layer of ["block_13_depthwise", "block_13_depthwise_BN", "block_13_pad"]) {
          type(layer);
          type("");
          seen[layer] = [selection()];
          for (const button of [get("next"), get("previous")]) {
            while (!button.disabled) {
              button.click();
              seen[layer].push(selection());
            }
          }
        }
        while (!get("next").disabled) press("ArrowRight");
        type("block_13_pad");
        seen.folded = [texts("#results li"), selection(), get("absorbed").textContent];
        dispatchEvent(new Event("blur"));  // As on a click into the address bar.
        seen.address = [location.hash, get("stage").value];
        """,
    )
    convolution = "conv block_13_depthwise (DepthwiseConv2D)"
    assert set(seen["block_13_depthwise"]) == {convolution}
    for layer, kind in ("block_13_depthwise_BN", "batch_norm"), ("block_13_pad", "pad"):
        steps = seen[layer]
        assert all(steps)
        assert steps == steps[::-1]
        assert steps[0].startswith(f"{kind} {layer} (")
        assert steps[len(steps) // 2] == convolution
    note = "block_13_pad (ZeroPadding2D) is now part of this node."
    assert seen["folded"] == [["block_13_pad · pad → conv"], convolution, note]

    address, stage = seen["address"]
    script = """
        const here = () => [get("stage").value, get("absorbed").textContent];
        seen.opened = [...here(), isVisible(all(".node.selected")[0])];
        location.hash = "#pass=length&node=missing&from=-1";
        dispatchEvent(new HashChangeEvent("hashchange"));
        seen.wrong = here();
        """
    assert operate(page, script, address) == {"opened": [stage, note, True], "wrong": ["0", ""]}


def test_search_looks_inside_regions(cli, tmp_path):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, (4, 3)))

    def step(b, states, elements):
        b.origin = Origin("squash")
        return [], [b.emit(ops.Tanh(elements[0]))]

    graph.set_outputs({"y": Builder(graph, origin=Origin("loop")).scan(step, [], [x])[1][0]})
    irgraph.save_ir(graph, tmp_path / "loop.ir")
    assert cli("dump-ir", tmp_path / "loop.ir", "-o", tmp_path / "loop.html")[0] == 0
    script = 'type("squash"); seen.found = texts("#results li");'
    assert operate(tmp_path / "loop.html", script) == {"found": ["loop · scan"]}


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
