
// Names from the model reach the page only through textContent.

const CHARACTER_WIDTH = 6.7;
const LONGEST_TITLE = 34;
const LISTED_RESULTS = 200;
const READABLE_SCALE = 0.35;

const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
const camera = { x: 0, y: 0, scale: 1 };
// `picked` is the box that the user chose, at any stage; `selected` stands for it at this one.
const state = { stage: -1, boxes: [], removed: [], picked: null, selected: null, listed: [] };

function shortened(title) {
  return title.length > LONGEST_TITLE ? `…${title.slice(1 - LONGEST_TITLE)}` : title;
}

function caption(kind, title) {
  const lines = [kind, shortened(title)];
  return { lines, width: Math.max(...lines.map((line) => line.length)) * CHARACTER_WIDTH + 24 };
}

function measure(boxes) {
  for (const box of boxes) Object.assign(box, { types: new Set(), paths: [] });
  for (const edge of boxes.flatMap((box) => box.edges)) edge.source.types.add(edge.type);
  for (const box of boxes) {
    const [first, ...more] = box.removed;
    box.caption = caption(box.kind, box.title);
    box.ghost = first && caption(first.kind + (more.length ? ` +${more.length}` : ""), first.title);
    box.typeLabel = [...box.types].join(" ");
    const drawn = box.caption.width + (box.ghost ? 2 * (GAP + box.ghost.width) : 0);
    box.width = Math.max(drawn, box.typeLabel.length * CHARACTER_WIDTH * 0.91);
  }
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

function drawCaption(kind, x, box, { lines, width }) {
  const group = draw(byId("view"), "g", { class: kind, transform: `translate(${x},${box.y})` });
  draw(group, "rect", { x: -width / 2, y: -BOX_HEIGHT / 2, width, height: BOX_HEIGHT, rx: 5 });
  draw(group, "text", { class: "kind", y: -3 }, lines[0]);
  draw(group, "text", { y: 11 }, lines[1]);
  group.addEventListener("click", () => pick(kind === "ghost" ? box.removed[0] : box));
  return group;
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
    if (box.ghost) {
      const edge = box.x + box.caption.width / 2;
      draw(view, "path", { class: "absorbs", d: `M${edge},${box.y}h${GAP}` });
      drawCaption("ghost", edge + GAP + box.ghost.width / 2, box, box.ghost);
    }
    const group = drawCaption("node", box.x, box, box.caption);
    group.classList.toggle("boundary", box.statements.length === 0);
    group.classList.toggle("weighted", box.statements.length > 1);
    group.classList.toggle("transpose", box.kind === "transpose");
    group.classList.toggle("changed", box.changed);
    group.classList.toggle("added", !box.before);
    draw(group, "text", { class: "type", y: BOX_HEIGHT / 2 + 13 }, box.typeLabel);
    box.element = group;
  }
}

function showStage(stage) {
  if (!data.stages[stage] || stage === state.stage) return;
  const anchor = state.selected ?? nearestBox();
  const removed = compareWithPrevious(stage);
  const boxes = boxesAt(stage);
  measure(boxes);
  layOut(boxes);
  drawBoxes(boxes);
  Object.assign(state, { stage, boxes, removed, selected: null });
  byId("stage").value = stage;
  byId("previous").disabled = stage === 0;
  byId("next").disabled = stage === data.stages.length - 1;
  const count = (test) => boxes.filter(test).length;
  const changes = [
    `${count((box) => !box.before)} added`,
    `${count((box) => box.before && box.changed)} changed`,
    `${removed.length} removed`,
  ];
  byId("summary").textContent = [
    `${count((box) => box.statements.length)} nodes`,
    `${count((box) => box.kind === "transpose")} transposes`,
    ...(stage ? changes : []),
  ].join(" · ");
  list();
  pick(state.picked);
  keepPlace(anchor);
}

function nearestBox() {
  const distance = (box) => Math.hypot(box.x - camera.x, box.y - camera.y);
  return state.boxes.reduce((a, b) => (distance(b) < distance(a) ? b : a), state.boxes[0]);
}

/** Puts the selected box, or the heir of `anchor`, where `anchor` was on screen. */
function keepPlace(anchor) {
  const heir = anchor && (state.selected ?? follow(anchor, state.stage));
  if (heir) {
    look(camera.x + heir.x - anchor.x, camera.y + heir.y - anchor.y, camera.scale);
  } else if (state.boxes.length) {
    look(state.boxes[0].x, canvas.clientHeight / 2 - ROW_HEIGHT / 2, 1);
  }
}

function pick(picked) {
  const box = picked && follow(picked, state.stage);
  for (const [each, on] of [[state.selected, false], [box, true]]) {
    for (const element of each ? [each.element, ...each.paths] : []) {
      element.classList.toggle("selected", on);
    }
  }
  Object.assign(state, { picked, selected: box });
  describe(box, picked);
  // Browsers ignore changes of address beyond about ten a second, which a held arrow key exceeds.
  state.addressTimer ||= setTimeout(writeAddress, 150);
}

function writeAddress() {
  clearTimeout(state.addressTimer);
  state.addressTimer = 0;
  history.replaceState(null, "", addressOf(state.stage, state.picked));
}

function describe(box, picked) {
  const name = (each) => each.layers[0] || each.title;
  const absorbed = box && picked.stage < box.stage && name(picked) !== name(box);
  byId("selection").textContent = box ? name(box) : "";
  byId("absorbed").textContent = absorbed ? `${name(picked)} is now part of this node.` : "";
  const types = box ? [box.typeLabel || box.edges[0]?.type] : [];
  byId("statements").textContent = (box?.statements.length ? box.statements : types).join("\n\n");
  const earlier = box ? [box.before ?? [], box.removed].flat() : [];
  const gone = earlier.flatMap((each) => each.statements).filter((s) => !box.statements.includes(s));
  byId("before").hidden = gone.length === 0;
  byId("gone").textContent = gone.join("\n\n");
}

function goTo(picked) {
  pick(picked);
  if (state.selected) look(state.selected.x, state.selected.y, Math.max(camera.scale, 1));
}

function openAddress() {
  const { stage, box } = readAddress(location.hash);
  showStage(stage);
  goTo(box);
}

/** Lists what the search finds, or without a search, what the pass removed. */
function list() {
  const query = byId("search").value.trim().toLowerCase();
  state.listed = query ? findBoxes(query, state.stage) : state.removed;
  const matching = new Set(query ? state.listed.map((box) => follow(box, state.stage)) : []);
  for (const box of state.boxes) box.element.classList.toggle("match", matching.has(box));
  byId("matches").textContent = query ? `${state.listed.length} found` : "";
  byId("heading").hidden = Boolean(query) || state.listed.length === 0;
  const items = state.listed.slice(0, LISTED_RESULTS).map((box) => {
    const item = document.createElement("li");
    const heir = follow(box, state.stage);
    const fate = heir && heir !== box ? ` → ${heir.kind}` : "";
    item.textContent = `${box.title} · ${box.kind}${fate}`;
    item.addEventListener("click", () => goTo(box));
    return item;
  });
  byId("results").replaceChildren(...items);
}

function nextListed() {
  const { listed, picked } = state;
  if (listed.length) goTo(listed[(listed.indexOf(picked) + 1) % listed.length]);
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
    if (event.key === "Enter") nextListed();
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
  list();
  if (byId("search").value.trim() && state.listed.length) goTo(state.listed[0]);
});
canvas.addEventListener("wheel", onWheel, { passive: false });
canvas.addEventListener("pointermove", (event) => {
  if (event.buttons) pan(-event.movementX, -event.movementY);
});
addEventListener("keydown", onKey);
addEventListener("resize", () => pan(0, 0));
addEventListener("blur", writeAddress);
addEventListener("hashchange", openAddress);
openAddress();
