// The lists of workloads, pods, nodes and events.
import { live } from './api.js';
import { h } from './dom.js';
import { age, bytes, cores } from './format.js';
import { card, link, load, muted, pill, status } from './parts.js';
import { compare, table } from './table.js';

export const usage = () => live('usage', {}, 5).value ?? {};
const dash = () => muted('–');
const plain = (title, field) => ({ title, value: row => row[field] ?? '', cell: row => muted(row[field] || '–') });

const name = { title: 'Name', value: row => row.name, cell: row => link(row) };
const namespace = plain('Namespace', 'namespace');
const state = { title: 'Status', value: row => `${+row.healthy}${row.state}`, cell: status };
const ready = { title: 'Ready', class: 'number', value: row => row.ready, cell: row => (row.kind === 'CronJob' ? dash() : `${row.ready}/${row.wanted}`) };
const restarts = { title: 'Restarts', class: 'number', value: row => row.restarts ?? 0 };
const since = { title: 'Age', class: 'number', value: row => -Date.parse(row.since), cell: row => muted(age(row.since)) };
const reason = { title: 'Reason', value: row => row.state, cell: row => pill(row.state, row.healthy ? 'quiet' : 'warn') };
const message = { title: 'Message', class: 'prose', value: row => row.message ?? '', cell: row => [row.message, row.count > 1 && muted(` ×${row.count}`)] };
const object = { title: 'Object', value: row => row.name, cell: row => [muted(`${row.kind} `), link(row)] };

// What is unwell comes first.
const byHealth = rows => rows.toSorted((a, b) => a.healthy - b.healthy || compare(a.namespace, b.namespace) || compare(a.name, b.name));

export function workloads(shown) {
  const images = { title: 'Images', value: row => row.images.join(', '), cell: row => h('code', { class: 'muted' }, row.images.join(', ')) };
  return card('', table('workloads', [name, plain('Kind', 'kind'), namespace, state, ready, images, since], byHealth(shown.workloads)));
}

export function pods(shown) {
  const used = usage();
  const amount = (title, field, spell) => {
    const value = row => used[`${row.namespace}/${row.name}`]?.[field] ?? -1;
    return { title, class: 'number', value, cell: row => (value(row) < 0 ? dash() : spell(value(row))) };
  };
  const mesh = { title: 'Mesh', value: row => row.mesh ?? '', cell: row => (row.mesh ? pill(row.mesh, 'accent') : dash()) };
  return card('', table('pods', [name, namespace, state, ready, restarts, amount('CPU', 'cpu', cores), amount('Memory', 'memory', bytes), mesh, plain('Node', 'node'), since], byHealth(shown.pods)));
}

export function nodes(shown, all) {
  const used = usage();
  const running = Map.groupBy(all.pods.filter(pod => pod.state !== 'Completed'), pod => pod.node);
  const gauge = (title, field, spell, amount = row => used[row.name]?.[field]) => ({
    title,
    value: row => (amount(row) ?? -1) / row.capacity[field],
    cell: row => h('div', { class: 'gauge' },
      h('span', {}, amount(row) === undefined ? '–' : spell(amount(row)), muted(` of ${spell(row.capacity[field])}`)), load(amount(row) / row.capacity[field])),
  });
  const columns = [gauge('CPU', 'cpu', cores), gauge('Memory', 'memory', bytes), gauge('Pods', 'pods', String, row => running.get(row.name)?.length ?? 0)];
  return card('', table('nodes', [name, state, ...columns, plain('Address', 'address'), plain('Version', 'version'), since], byHealth(shown.nodes)));
}

export const events = shown => card('', table('events', [reason, object, namespace, message, since], shown.events));
export const warningTable = rows => table('warnings', [reason, object, message, since], rows);
export const ownEventTable = rows => table('own events', [reason, message, since], rows);
export const ownPodTable = rows => table('own pods', [name, state, ready, restarts, since], byHealth(rows));
