// The first view: the cluster's figures, the cause of each thing that is unwell, and the map.
import { about, live } from './api.js';
import { h } from './dom.js';
import { bytes, cores, whole } from './format.js';
import { usage, warningTable } from './lists.js';
import { bar, card, empty, load, muted, sentence, status } from './parts.js';
import { href, hrefOf, idOf } from './place.js';
import { smallMap } from './traffic.js';

const mostTroubles = 6;
const mostWarnings = 6;

const figure = (view, title, value, note, gauge) => h('a', { class: 'card figure', href: href({ view }) },
  muted(title), h('p', {}, h('b', {}, value), h('small', {}, note)), gauge);

function health(view, rows) {
  const well = rows.filter(row => row.healthy).length;
  return figure(view, sentence(view), whole(well), `of ${whole(rows.length)} healthy`, rows.length ? bar(well / rows.length, 'good') : load(0));
}

// Only the nodes that report their usage count.
function resource(title, field, spell, nodes) {
  const used = usage();
  const measured = nodes.filter(node => used[node.name]);
  const sum = amount => measured.reduce((total, node) => total + amount(node), 0);
  const capacity = sum(node => node.capacity[field]);
  const share = Math.min(1, sum(node => used[node.name][field]) / capacity); // A short sample can overshoot.
  return figure('nodes', title, capacity ? `${Math.round(100 * share)}%` : '–', capacity ? `of ${spell(capacity)}` : 'no figures', load(share));
}

function trouble(row) {
  const { value, error } = live('why', about(row), 5);
  return h('a', { class: 'trouble', href: hrefOf(row) },
    h('div', {}, h('strong', {}, row.name), muted(row.kind + (row.namespace && ` in ${row.namespace}`)), status(row)),
    h('p', {}, error?.message ?? (value ? sentence(value.cause) : muted('Looking for the cause…'))));
}

export function overview(shown, all) {
  // A pod's workload speaks for it.
  const listed = new Set(shown.workloads.map(idOf));
  const alone = shown.pods.filter(pod => !listed.has(pod.owner?.replace('/', `/${pod.namespace}/`)));
  const troubles = [shown.nodes, shown.workloads, alone].flatMap(rows => rows.filter(row => !row.healthy).sort((a, b) => (idOf(a) < idOf(b) ? -1 : 1)));
  const warnings = shown.events.filter(event => !event.healthy).slice(0, mostWarnings);
  return [
    h('div', { class: 'figures' }, health('workloads', shown.workloads), health('pods', shown.pods), health('nodes', shown.nodes),
      resource('CPU', 'cpu', n => `${cores(n)} cores`, shown.nodes), resource('Memory', 'memory', bytes, shown.nodes)),
    card('Needs attention',
      troubles.length ? troubles.slice(0, mostTroubles).map(trouble) : empty('well', 'All is well', 'Every workload, pod and node shown is healthy.', 'good'),
      troubles.length > mostTroubles && h('div', { class: 'pager' }, `${whole(troubles.length - mostTroubles)} more are at the top of their lists`)),
    smallMap(shown, all),
    warnings.length > 0 && card('Latest warnings', warningTable(warnings)),
  ];
}
