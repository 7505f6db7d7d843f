// Arranges a directed graph in columns, callers to the left of whom they call.

export const box = { width: 156, height: 52 };
const gap = { x: 196, y: 36 };
const margin = 28;
const mean = numbers => numbers.reduce((a, b) => a + b, 0) / numbers.length;

// columnsOf puts each node after all its callers, less those that would close a circle.
function columnsOf(edges) {
  const [callers, callees] = [Map.groupBy(edges, edge => edge.to), Map.groupBy(edges, edge => edge.from)];
  const columns = new Map();
  const visit = id => {
    if (!columns.has(id)) {
      columns.set(id, -1);
      columns.set(id, 1 + Math.max(-1, ...(callers.get(id) ?? []).map(edge => visit(edge.from))));
    }
    return columns.get(id);
  };
  edges.forEach(edge => visit(edge.to));
  // One that nobody calls stands just before the first that it calls.
  for (const [id, out] of callees) if (!callers.has(id)) columns.set(id, Math.min(...out.map(edge => columns.get(edge.to))) - 1);
  return columns;
}

// settle moves a column's spots as near to their neighbours on one side as they can be without touching.
function settle(column, side) {
  for (const spot of column) if (spot[side].length) spot.y = mean(spot[side].map(other => other.y));
  column.sort((a, b) => a.y - b.y);
  const wanted = mean(column.map(spot => spot.y));
  column.forEach((spot, i) => {
    const above = column[i - 1];
    if (above) spot.y = Math.max(spot.y, above.y + (above.height + spot.height) / 2 + gap.y);
  });
  const drift = mean(column.map(spot => spot.y)) - wanted;
  for (const spot of column) spot.y -= drift;
}

// layout returns the middle of each node, and for each edge the spots that it passes, from left to right.
export function layout(edges) {
  const columns = [];
  const add = (column, height) => {
    const spot = { column, height, x: margin + box.width / 2 + column * (box.width + gap.x), y: 0, before: [], after: [] };
    (columns[column] ??= []).push(spot);
    return spot;
  };
  const nodes = new Map([...columnsOf(edges)].map(([id, column]) => [id, add(column, box.height)]));
  const routes = edges.map(edge => {
    const [left, right] = [nodes.get(edge.from), nodes.get(edge.to)].sort((a, b) => a.column - b.column);
    const spots = [left];
    for (let column = left.column + 1; column < right.column; column++) spots.push(add(column, 0));
    spots.push(right);
    spots.slice(1).forEach((spot, i) => { spot.before.push(spots[i]); spots[i].after.push(spot); });
    return { spots, backward: left !== nodes.get(edge.from) };
  });
  const filled = columns.filter(Boolean);
  for (const side of ['before', 'after', 'before', 'after', 'before']) {
    for (const column of side === 'before' ? filled : filled.toReversed()) settle(column, side);
  }
  const all = filled.flat();
  const top = Math.min(...all.map(spot => spot.y - spot.height / 2));
  for (const spot of all) spot.y += margin - top;
  return { nodes, routes, width: Math.max(...all.map(spot => spot.x)) + box.width / 2 + margin, height: Math.max(...all.map(spot => spot.y + spot.height / 2)) + margin };
}
