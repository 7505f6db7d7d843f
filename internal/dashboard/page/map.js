// Draws the traffic map.
import { svg } from './dom.js';
import { box, layout } from './layout.js';
import { glyphs, toneOf } from './parts.js';
import { hrefOf } from './place.js';

const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const glyph = (name, x, y, size) => svg('path', { class: 'glyph', d: glyphs[name], transform: `translate(${x} ${y}) scale(${size / 24})` });

function party({ name, namespace, row, service }, at) {
  const note = [namespace, service ? 'Service' : row && `${row.ready}/${row.wanted}`].filter(Boolean).join(' · ');
  const shape = svg('g', { class: `party ${row ? (row.healthy ? 'accent' : toneOf(row)) : 'quiet'}`, transform: `translate(${at.x - box.width / 2} ${at.y - box.height / 2})` },
    svg('rect', { ...box, rx: 10 }), svg('rect', { class: 'badge', x: 10, y: 11, width: 30, height: 30, rx: 8 }),
    glyph(service ? 'traffic' : !namespace ? 'outside' : row?.kind === 'Pod' ? 'pods' : 'workloads', 16, 17, 18),
    svg('text', { class: 'name', x: 48, y: 23 }, clip(name, 13)), svg('text', { class: 'note', x: 48, y: 39 }, clip(note || 'not a known pod', 17)),
    svg('title', {}, `${name} ${note}`));
  return row ? svg('a', { href: hrefOf(row) }, shape) : shape;
}

// port spreads the lines that meet one side of a box.
function port(spot, side, other, shift) {
  const order = spot[side].toSorted((a, b) => a.y - b.y);
  const offset = (order.indexOf(other) - (order.length - 1) / 2) * Math.min(12, 36 / order.length);
  return { x: spot.x + (side === 'after' ? box.width : -box.width) / 2, y: spot.y + shift + (spot.height && offset) };
}

function connection(edge, { spots, backward }) {
  const shift = backward ? 12 : 0; // clear of the line that goes the other way
  const hops = spots.slice(1).map((spot, i) => [port(spots[i], 'after', spot, shift), port(spot, 'before', spots[i], shift)]);
  const curves = hops.map(([a, b]) => `${a.x} ${a.y}C${(a.x + b.x) / 2} ${a.y} ${(a.x + b.x) / 2} ${b.y} ${b.x} ${b.y}`);
  const tip = backward ? hops[0][0] : hops.at(-1)[1];
  const [a, b] = hops[Math.floor(hops.length / 2)];
  const middle = hops.length > 1 ? { x: a.x - box.width / 2, y: a.y } : { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 + shift };
  const width = 32 + 6.2 * edge.label.length;
  return [
    svg('g', { class: edge.tone }, svg('path', { class: 'line', d: `M${curves.join('L')}` }), svg('path', { class: 'head', d: `M${tip.x} ${tip.y}l${backward ? 8 : -8} -4.5v9z` })),
    svg('g', { class: edge.tone, transform: `translate(${middle.x - width / 2} ${middle.y - 11})` },
      svg('rect', { class: 'tag', width, height: 22, rx: 11 }), glyph(edge.glyph, 7, 4, 14),
      svg('text', { class: 'rate', x: width / 2 + 8, y: 15 }, edge.label), svg('title', {}, edge.security)),
  ];
}

// map takes edges whose from and to are keys of parties.
export function map(edges, parties) {
  const { nodes, routes, width, height } = layout(edges);
  const drawn = edges.map((edge, i) => connection(edge, routes[i]));
  return svg('svg', { class: 'map', viewBox: `0 0 ${width} ${height}`, '--width': `${width}px`, role: 'group', 'aria-label': 'Who talks to whom' },
    drawn.map(([line]) => line), drawn.map(([, tag]) => tag), [...nodes].map(([id, at]) => party(parties.get(id), at)));
}
