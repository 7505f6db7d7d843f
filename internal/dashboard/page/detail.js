// The panel about one object: its why, facts, pods, log and events.
import { about, live } from './api.js';
import { h, redraw } from './dom.js';
import { age } from './format.js';
import { ownEventTable, ownPodTable } from './lists.js';
import { icon, link, muted, notice, prose, sentence, status, toneOf } from './parts.js';
import { href, idOf } from './place.js';

let reading = {}; // which log of the open pod is shown

const section = (title, ...body) => h('section', { 'data-key': title }, h('h3', {}, title), body);
const terms = pairs => h('dl', {}, pairs.filter(([, value]) => value).map(([term, value]) => [h('dt', {}, term), h('dd', {}, value)]));

function why(object, row) {
  const { value: answer, error } = live('why', about(object), 4);
  if (error) return h('section', {}, notice(error.message));
  if (!answer || (answer.healthy && row)) return null;
  return h('section', { class: `notice why ${answer.healthy ? 'good' : row && !row.healthy ? toneOf(row) : 'bad'}`, 'data-key': 'why' },
    h('strong', {}, sentence(answer.cause)),
    answer.chain.length > 0 && h('ol', {}, answer.chain.map(step => h('li', {}, h('code', {}, step.about), muted(step.says)))),
    answer.log && object.kind !== 'Pod' && h('pre', {}, answer.log.join('\n')),
    answer.advice && h('p', {}, h('strong', {}, 'What to do: '), prose(answer.advice)));
}

function facts(row) {
  const [kind, name] = row.owner?.split('/') ?? [];
  return section('Facts', terms([
    ['Ready', row.wanted && `${row.ready} of ${row.wanted}`], ['Restarts', row.restarts], ['Images', row.images?.join(', ')],
    ['Owner', kind && link({ kind, name, namespace: row.namespace }, `${kind} ${name}`)],
    ['Node', row.node && link({ kind: 'Node', namespace: '', name: row.node })],
    ['Address', row.address], ['Mesh', row.mesh], ['Version', row.version], ['Age', age(row.since)],
  ]));
}

function log(pod, containers) {
  if (reading.id !== idOf(pod)) reading = { id: idOf(pod), container: containers[0], previous: false };
  const { value, error } = live('log', { ...about(pod), container: reading.container, previous: reading.previous });
  const choose = changes => { Object.assign(reading, changes); redraw(); };
  return section('Log',
    h('div', { class: 'controls', 'data-key': reading.id },
      h('select', { 'aria-label': 'Container', onchange: event => choose({ container: event.target.value }) }, containers.map(name => h('option', {}, name))),
      h('label', {}, h('input', { type: 'checkbox', onchange: event => choose({ previous: event.target.checked }) }), ' Previous run')),
    error ? notice(error.message, 'quiet') : h('pre', { id: 'log', tabindex: 0 }, value || (value === undefined ? 'Loading…' : 'Nothing is logged yet.')));
}

function particulars(row, all) {
  const { value, error } = live('object', about(row), 4);
  const own = all.pods.filter(pod => (row.kind === 'Node' ? pod.node === row.name : pod.namespace === row.namespace && pod.owner === `${row.kind}/${row.name}`));
  const [labels, annotations] = [value?.labels, value?.annotations].map(map => Object.entries(map ?? {}));
  return [
    facts(row),
    error && h('section', {}, notice(error.message)),
    own.length > 0 && section('Pods', ownPodTable(own)),
    value?.containers.length > 0 && row.node && log(row, value.containers),
    value?.events.length > 0 && section('Events', ownEventTable(value.events)),
    labels.length > 0 && section('Labels', h('div', { class: 'chips' }, labels.map(label => h('code', {}, label.join('='))))),
    annotations.length > 0 && section('Annotations', terms(annotations.map(([key, text]) => [key, text || ' ']))),
  ];
}

export function detail(id, all) {
  const [kind, namespace = '', ...rest] = id.split('/');
  const object = { kind, namespace, name: rest.join('/') };
  const row = [all.workloads, all.pods, all.nodes].flat().find(row => idOf(row) === id);
  return [
    h('header', {}, h('div', {}, muted(kind + (namespace && ` in ${namespace}`)), h('h2', {}, object.name)), row && status(row),
      h('a', { class: 'tool', href: href({ open: '' }), 'aria-label': 'Close' }, icon('close'))),
    why(object, row) ?? h('span'),
    row && particulars(row, all),
  ];
}
