
// The graph after each pass, and how its boxes descend from those before.

const data = JSON.parse(document.getElementById("data").textContent);
const readStages = [];

/** The boxes of a stage, which know nothing yet of other stages. */
function boxesAt(stage) {
  if (readStages[stage]) return readStages[stage];
  const text = (number) => data.strings[number];
  const boxes = [];
  for (const [kind, title, layers, statements, edges] of data.stages[stage].boxes) {
    boxes.push({
      stage,
      index: boxes.length,
      kind: text(kind),
      title: text(title),
      layers: layers.map(text),
      statements: statements.map(text),
      edges: edges.map(([source, type]) => ({ source: boxes[source], type: text(type) })),
    });
  }
  return (readStages[stage] = boxes);
}

/** The box that stands for this one at another stage: itself, or the one that absorbed it. */
function follow(box, stage) {
  let { stage: at, index } = box;
  while (at !== stage && index >= 0) {
    index = at < stage ? data.stages[at++].next[index] : data.stages[at--].previous[index];
  }
  return boxesAt(stage)[index] ?? null;
}

/** The same op at a neighbouring stage, or null if the pass between added or removed it. */
function twin(box, stage) {
  const other = follow(box, stage);
  return other?.kind === box.kind && follow(other, box.stage) === box ? other : null;
}

/**
 * Tells each box of a stage what it was `before`, whether the pass `changed` it, and which boxes
 * the pass `removed` in its favour. Gives all that were removed.
 */
function compareWithPrevious(stage) {
  for (const box of boxesAt(stage)) {
    box.before = stage ? twin(box, stage - 1) : box;
    box.changed = box.before?.statements.join() !== box.statements.join();
    box.removed = [];
  }
  const removed = stage ? boxesAt(stage - 1).filter((box) => !twin(box, stage)) : [];
  for (const box of removed) follow(box, stage)?.removed.push(box);
  return removed;
}

/** The boxes of a stage that match, then the source's layers that are now part of another box. */
function findBoxes(query, stage) {
  const has = (text) => text.toLowerCase().includes(query);
  const isNamed = (box) => has(box.title) || box.layers.some(has);
  const found = boxesAt(stage).filter((box) => isNamed(box) || has(box.kind));
  const isFolded = (box) => {
    const heir = follow(box, stage);
    return heir && heir.title !== box.title && !(heir.kind === box.kind && isNamed(heir));
  };
  const folded = boxesAt(0).filter((box) => isNamed(box) && isFolded(box));
  const isExact = (box) =>
    [box.title, box.layers[0].replace(/ \([^(]*\)$/, "")].some((t) => t.toLowerCase() === query);
  return [...found, ...folded].sort((a, b) => isExact(b) - isExact(a));
}

/** The part of an address after "#". A box is known by its title, to outlast a new dump. */
function addressOf(stage, box) {
  const address = new URLSearchParams({ pass: stage });
  if (box) {
    const nth = namesakes(box.stage, box.title).indexOf(box);
    address.set("node", box.title);
    if (nth) address.set("nth", nth);
    if (box.stage !== stage) address.set("from", box.stage);
  }
  return `#${address}`;
}

/** The reverse. What does not fit this page is ignored. */
function readAddress(hash) {
  const address = new URLSearchParams(hash.slice(1));
  const stageAt = (key, otherwise) => {
    const number = Number(address.get(key) ?? NaN);
    return data.stages[number] ? number : otherwise;
  };
  const stage = stageAt("pass", data.start);
  const boxes = namesakes(stageAt("from", stage), address.get("node"));
  return { stage, box: boxes[Number(address.get("nth"))] ?? null };
}

function namesakes(stage, title) {
  return boxesAt(stage).filter((box) => box.title === title);
}
