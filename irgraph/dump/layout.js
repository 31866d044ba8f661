"use strict";

// A layered drawing, from top to bottom. Boxes come in an order in which they can be run.

const BOX_HEIGHT = 36;
const ROW_HEIGHT = 76;
const GAP = 16;
const ORDERING_SWEEPS = 4;
const PLACING_SWEEPS = 8;
// An edge that skips more rows than this is drawn straight, with no lane kept free for it.
const LONGEST_LANE = 150;

/** Gives each box `x` and `y`, and each of its edges the `bends` that it passes through. */
function layOut(boxes) {
  const rows = rowsOf(boxes);
  for (let sweep = 0; sweep < ORDERING_SWEEPS; sweep++) {
    sweepRows(rows, sweep, (row, side) => {
      for (const cell of row) cell.wish = mean(cell[side], cell.x);
      row.sort((a, b) => a.wish - b.wish);
      place(row);
    });
  }
  for (let sweep = 0; sweep < PLACING_SWEEPS; sweep++) {
    sweepRows(rows, sweep, (row) => {
      for (const cell of row) cell.wish = mean([...cell.above, ...cell.below], cell.x);
      place(row);
    });
  }
}

function rowsOf(boxes) {
  for (const box of boxes) {
    box.row = box.edges.reduce((row, edge) => Math.max(row, edge.source.row + 1), 0);
  }
  const rows = [];
  const add = (cell) => {
    Object.assign(cell, { x: 0, y: cell.row * ROW_HEIGHT, above: [], below: [] });
    (rows[cell.row] ??= []).push(cell);
    return cell;
  };
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  // The edges that leave a box share one lane, which each leaves where it must.
  for (const box of boxes) {
    add(box).lane = [];
    for (const edge of box.edges) {
      const { source } = edge;
      const skipped = box.row - source.row - 1;
      edge.bends = [];
      if (skipped > LONGEST_LANE) continue;
      while (source.lane.length < skipped) {
        const cell = add({ row: source.row + source.lane.length + 1, width: 0 });
        link(source.lane.at(-1) ?? source, cell);
        source.lane.push(cell);
      }
      edge.bends = source.lane.slice(0, skipped);
      link(edge.bends.at(-1) ?? source, box);
    }
  }
  return rows;
}

function sweepRows(rows, sweep, visit) {
  const downwards = sweep % 2 === 0;
  for (const row of downwards ? rows : [...rows].reverse()) {
    visit(row, downwards ? "above" : "below");
  }
}

function mean(cells, otherwise) {
  return cells.length ? cells.reduce((sum, cell) => sum + cell.x, 0) / cells.length : otherwise;
}

/** Puts cells as near their wishes as their order allows, by pooling neighbours that collide. */
function place(row) {
  const pools = [];
  let offset = 0;
  row.forEach((cell, index) => {
    if (index) offset += (row[index - 1].width + cell.width) / 2 + GAP;
    cell.offset = offset;
    const pool = { sum: cell.wish - offset, count: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).count > pool.sum / pool.count) {
      const left = pools.pop();
      pool.sum += left.sum;
      pool.count += left.count;
    }
    pools.push(pool);
  });
  let first = 0;
  for (const { sum, count } of pools) {
    for (const cell of row.slice(first, (first += count))) cell.x = sum / count + cell.offset;
  }
}
