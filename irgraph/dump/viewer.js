
// Names from the model reach the page only through textContent.

const CHARACTER_WIDTH = 6.7;
const LONGEST_TITLE = 34;
const LISTED_RESULTS = 200;
const READABLE_SCALE = 0.35;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("canvas");
const camera = { x: 0, y: 0, scale: 1 };
const state = { stage: -1, boxes: [], selected: null, matches: [] };

function readBoxes(index) {
  const text = (number) => data.strings[number];
  const earlier = new Set(data.stages[index - 1]?.boxes.flatMap((box) => box[3]));
  const boxes = [];
  for (const [kind, title, layer, statements, edges] of data.stages[index].boxes) {
    boxes.push({
      kind: text(kind),
      title: text(title),
      layer: text(layer),
      statements: statements.map(text),
      changed: index > 0 && statements.some((statement) => !earlier.has(statement)),
      edges: edges.map(([source, type]) => ({ source: boxes[source], type: text(type) })),
      types: new Set(),
      paths: [],
    });
  }
  for (const edge of boxes.flatMap((box) => box.edges)) edge.source.types.add(edge.type);
  for (const box of boxes) {
    const long = box.title.length > LONGEST_TITLE;
    box.shortTitle = long ? `…${box.title.slice(1 - LONGEST_TITLE)}` : box.title;
    box.typeLabel = [...box.types].join(" ");
    box.drawnWidth = Math.max(box.kind.length, box.shortTitle.length) * CHARACTER_WIDTH + 24;
    box.width = Math.max(box.drawnWidth, box.typeLabel.length * CHARACTER_WIDTH * 0.91);
  }
  return boxes;
}

function draw(parent, tag, attributes, text = "") {
  const element = document.createElementNS(canvas.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function edgePath(edge, box) {
  let { x, y } = edge.source;
  // The edge runs straight down through its type before it turns.
  let path = `M${x},${y + BOX_HEIGHT / 2}V${(y += BOX_HEIGHT / 2 + 12)}`;
  for (const cell of [...edge.bends, box]) {
    const top = cell.y - BOX_HEIGHT / 2;
    const middle = (y + top) / 2;
    path += `C${x},${middle} ${cell.x},${middle} ${cell.x},${top}`;
    x = cell.x;
    if (cell !== box) path += `V${(y = cell.y + BOX_HEIGHT / 2)}`;
  }
  return path;
}

function drawBoxes(boxes) {
  const view = byId("view");
  view.replaceChildren();
  for (const box of boxes) {
    for (const edge of box.edges) {
      const path = draw(view, "path", { class: "edge", d: edgePath(edge, box) });
      box.paths.push(path);
      edge.source.paths.push(path);
    }
  }
  for (const box of boxes) {
    const group = draw(view, "g", { class: "node", transform: `translate(${box.x},${box.y})` });
    group.classList.toggle("boundary", box.statements.length === 0);
    group.classList.toggle("weighted", box.statements.length > 1);
    group.classList.toggle("transpose", box.kind === "transpose");
    group.classList.toggle("changed", box.changed);
    const width = box.drawnWidth;
    draw(group, "rect", { x: -width / 2, y: -BOX_HEIGHT / 2, width, height: BOX_HEIGHT, rx: 5 });
    draw(group, "text", { class: "kind", y: -3 }, box.kind);
    draw(group, "text", { y: 11 }, box.shortTitle);
    draw(group, "text", { class: "type", y: BOX_HEIGHT / 2 + 13 }, box.typeLabel);
    group.addEventListener("click", () => select(box));
    box.element = group;
  }
}

function showStage(index) {
  if (index < 0 || index >= data.stages.length || index === state.stage) return;
  const { boxes: oldBoxes, selected } = state;
  const boxes = readBoxes(index);
  layOut(boxes);
  drawBoxes(boxes);
  Object.assign(state, { stage: index, boxes, selected: null });
  byId("stage").value = index;
  byId("previous").disabled = index === 0;
  byId("next").disabled = index === data.stages.length - 1;
  const count = (test) => boxes.filter(test).length;
  byId("summary").textContent = [
    `${count((box) => box.statements.length)} nodes`,
    `${count((box) => box.kind === "transpose")} transposes`,
    ...(index ? [`${count((box) => box.changed)} changed`] : []),
  ].join(" · ");
  search();
  keepPlace(oldBoxes, selected);
}

/** Holds the selected layer, or else the one nearest to it that is left, where it was on screen. */
function keepPlace(oldBoxes, selected) {
  const twins = new Map(state.boxes.map((box) => [box.title, box]));
  for (const box of state.boxes) twins.set(`${box.kind} ${box.title}`, box);
  const twinOf = (box) => twins.get(`${box.kind} ${box.title}`) ?? twins.get(box.title);
  const centre = selected ?? camera;
  const distance = (box) => Math.hypot(box.x - centre.x, box.y - centre.y);
  const [anchor] = oldBoxes.filter(twinOf).sort((a, b) => distance(a) - distance(b));
  if (anchor) {
    const twin = twinOf(anchor);
    look(camera.x + twin.x - anchor.x, camera.y + twin.y - anchor.y, camera.scale);
  } else if (state.boxes.length) {
    look(state.boxes[0].x, canvas.clientHeight / 2 - ROW_HEIGHT / 2, 1);
  }
  select(selected && anchor ? twinOf(anchor) : null);
}

function select(box) {
  for (const [each, on] of [[state.selected, false], [box, true]]) {
    for (const element of each ? [each.element, ...each.paths] : []) {
      element.classList.toggle("selected", on);
    }
  }
  state.selected = box;
  byId("selection").textContent = box ? box.layer || box.title : "";
  const types = box ? [box.typeLabel || box.edges[0]?.type] : [];
  byId("statements").textContent = (box?.statements.length ? box.statements : types).join("\n\n");
}

function goTo(box) {
  select(box);
  look(box.x, box.y, Math.max(camera.scale, 1));
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const texts = (box) => [box.title, box.layer, box.kind].map((text) => text.toLowerCase());
  const found = state.boxes.filter((box) => query && texts(box).some((t) => t.includes(query)));
  const isExact = (box) => box.title.toLowerCase() === query;
  state.matches = found.sort((a, b) => isExact(b) - isExact(a));
  const matching = new Set(found);
  for (const box of state.boxes) box.element.classList.toggle("match", matching.has(box));
  byId("matches").textContent = query ? `${found.length} found` : "";
  const items = found.slice(0, LISTED_RESULTS).map((box) => {
    const item = document.createElement("li");
    item.textContent = `${box.title} · ${box.kind}`;
    item.addEventListener("click", () => goTo(box));
    return item;
  });
  byId("results").replaceChildren(...items);
}

function nextMatch() {
  const { matches, selected } = state;
  if (matches.length) goTo(matches[(matches.indexOf(selected) + 1) % matches.length]);
}

/** Puts the point (x, y) of the drawing in the middle of the canvas. */
function look(x, y, scale) {
  Object.assign(camera, { x, y, scale });
  const left = canvas.clientWidth / 2 - x * scale;
  const top = canvas.clientHeight / 2 - y * scale;
  byId("view").setAttribute("transform", `translate(${left},${top}) scale(${scale})`);
  canvas.classList.toggle("distant", scale < READABLE_SCALE);
}

function fit() {
  const { x, y, width, height } = byId("view").getBBox();
  const scale = Math.min(canvas.clientWidth / width, canvas.clientHeight / height) * 0.95;
  look(x + width / 2, y + height / 2, Math.min(scale, 1));
}

function pan(dx, dy) {
  look(camera.x + dx / camera.scale, camera.y + dy / camera.scale, camera.scale);
}

/** Zooms about a point that is given in pixels from the middle of the canvas. */
function zoom(factor, dx = 0, dy = 0) {
  const scale = Math.min(Math.max(camera.scale * factor, 0.002), 4);
  const shift = 1 / camera.scale - 1 / scale;
  look(camera.x + dx * shift, camera.y + dy * shift, scale);
}

function onWheel(event) {
  event.preventDefault();
  if (!event.ctrlKey && !event.metaKey) return pan(event.deltaX, event.deltaY);
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const factor = Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 120);
  zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
}

const KEYS = {
  ArrowLeft: () => showStage(state.stage - 1),
  ArrowRight: () => showStage(state.stage + 1),
  ArrowUp: () => pan(0, -ROW_HEIGHT),
  ArrowDown: () => pan(0, ROW_HEIGHT),
  "+": () => zoom(1.25),
  "-": () => zoom(0.8),
  "/": () => byId("search").focus(),
};

function onKey(event) {
  if (event.target === byId("search")) {
    if (event.key === "Enter") nextMatch();
  } else if (event.key in KEYS && event.target !== byId("stage") && !event.ctrlKey) {
    event.preventDefault();
    KEYS[event.key]();
  }
}

document.title = byId("model").textContent = data.title;
data.stages.forEach(({ name }, index) => byId("stage").add(new Option(`${index} ${name}`, index)));
byId("stage").addEventListener("change", () => showStage(Number(byId("stage").value)));
byId("previous").addEventListener("click", KEYS.ArrowLeft);
byId("next").addEventListener("click", KEYS.ArrowRight);
byId("fit").addEventListener("click", fit);
byId("search").addEventListener("input", () => {
  search();
  if (state.matches.length) goTo(state.matches[0]);
});
canvas.addEventListener("wheel", onWheel, { passive: false });
canvas.addEventListener("pointermove", (event) => {
  if (event.buttons) pan(-event.movementX, -event.movementY);
});
addEventListener("keydown", onKey);
addEventListener("resize", () => pan(0, 0));
showStage(data.start);
