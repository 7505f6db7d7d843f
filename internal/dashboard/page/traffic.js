// The view of who talks to whom: the map, and the same as a table.
import { live } from './api.js';
import { h } from './dom.js';
import { bytes, rounded, whole } from './format.js';
import { map } from './map.js';
import { card, empty, icon, link, muted, notice, pill } from './parts.js';
import { table } from './table.js';

const mostEdges = 60;
const activity = tally => tally.requests || tally.connections;

// describe goes by the present traffic, or by all that there has been if it is idle.
function describe(edge) {
  const { rate, total } = edge;
  const busy = activity(rate) > 0;
  const now = busy ? rate : total;
  const security = now.plain > 0 ? (now.mutual > 0 ? 'Partly plaintext' : 'Plaintext') : now.mutual > 0 ? 'Mutual TLS' : 'Unknown';
  const part = (count, word) => (count >= 0.9 * activity(now) ? word : `${Math.ceil((100 * count) / activity(now))}% ${word}`);
  const flow = busy ? `${rounded(activity(rate))} ${rate.requests ? 'req/s' : 'conn/s'}` : 'idle';
  const sealed = security === 'Mutual TLS';
  const looks =
    now.denied > 0 ? { glyph: 'denied', tone: 'bad', label: part(now.denied, 'denied') }
    : now.failed > 0 ? { glyph: 'failed', tone: 'bad', label: part(now.failed, 'failed') }
    : { glyph: sealed ? 'locked' : 'unlocked', tone: sealed ? 'good' : 'warn', label: flow };
  return { ...edge, ...looks, security, flow, ...(!busy && { tone: 'quiet' }) };
}

function edgeTable(edges, parties) {
  const end = (title, side) => ({
    title,
    value: edge => parties.get(edge[side]).name,
    cell(edge) {
      const { row, name, namespace } = parties.get(edge[side]);
      return [row ? link(row) : name, muted(` ${namespace}`)];
    },
  });
  const number = (title, value, cell) => ({ title, class: 'number', value, cell: edge => (value(edge) ? cell(value(edge), edge) : muted('–')) });
  // What has stopped happening is no longer red.
  const count = (title, field) => number(title, edge => edge.total[field], (n, edge) => pill(whole(n), edge.rate[field] > 0 ? 'bad' : 'quiet'));
  const security = edge => [pill(edge.security, { 'Mutual TLS': 'good', Unknown: 'quiet' }[edge.security] ?? 'warn'), edge.waypoint && muted(' by waypoint')];
  return table('traffic', [
    end('From', 'from'), end('To', 'to'), { title: 'Encryption', value: edge => edge.security, cell: security },
    number('Rate', edge => activity(edge.rate), (_, edge) => edge.flow),
    number('Mean time', edge => edge.rate.milliseconds / edge.rate.requests || 0, n => `${rounded(n)} ms`),
    number('Data', edge => edge.rate.bytes, n => `${bytes(n)}/s`),
    count('Failed', 'failed'), count('Denied', 'denied'),
  ], edges);
}

function legend() {
  const key = (glyph, tone, text) => h('span', { class: tone }, icon(glyph), text);
  return h('div', { class: 'legend' }, key('locked', 'good', 'Mutual TLS'), key('unlocked', 'warn', 'Plaintext'), key('denied', 'bad', 'Denied'),
    key('failed', 'bad', 'Failed'), h('span', {}, 'Rates are of the last 30 s; grey is idle'));
}

function graphOf(reading, shown, all) {
  const rows = new Map([...all.pods, ...all.workloads].map(row => [`${row.namespace}/${row.name}`, row]));
  const parties = new Map();
  const enter = (party, nameless) => {
    const name = party.name || nameless;
    const id = `${party.namespace}/${name}${party.service ? '/service' : ''}`;
    parties.set(id, { ...party, name, row: rows.get(id) });
    return id;
  };
  const edges = reading.edges.filter(edge => shown.has(edge.from) || shown.has(edge.to))
    .map(edge => describe({ ...edge, from: enter(edge.from, 'Unknown'), to: enter(edge.to, 'Outside') }));
  return { edges, parties };
}

function mapCard({ edges, parties }) {
  const pressing = edges.toSorted((a, b) => (b.tone === 'bad') - (a.tone === 'bad') || activity(b.rate) - activity(a.rate));
  const drawn = new Set(pressing.slice(0, mostEdges));
  return card('', h('div', { class: 'canvas' }, map(edges.filter(edge => drawn.has(edge)), parties)), legend());
}

// smallMap is for the overview, which has no room for a large one.
export function smallMap(shown, all) {
  const { value } = live('traffic');
  const graph = value && graphOf(value, shown, all);
  return graph?.edges.length > 0 && graph.edges.length <= mostEdges / 4 && mapCard(graph);
}

export function traffic(shown, all) {
  const { value, error } = live('traffic');
  if (!value) return error ? notice(error.message) : card('', empty('traffic', 'Reading the proxies…'));
  const { edges, parties } = graphOf(value, shown, all);
  const notices = [error?.message, ...value.missing].filter(Boolean).map(text => notice(text));
  if (!edges.length) {
    return [notices, card('', value.proxies
      ? empty('traffic', 'No traffic to show', 'The map fills in as these pods talk.')
      : empty('traffic', 'No pod is in the mesh', 'To see who talks to whom, run `kubectl label namespace NAME istio.io/dataplane-mode=ambient`'))];
  }
  return [
    notices,
    edges.length > mostEdges && notice(`The map has ${mostEdges} of ${whole(edges.length)} connections: the troubled and the busiest. Choose a namespace, or filter.`, 'quiet'),
    mapCard({ edges, parties }),
    card('', edgeTable(edges, parties)),
  ];
}
