// Draws the frame and the chosen view, each second and whenever something changes.
import { live, signIn } from './api.js';
import { detail } from './detail.js';
import { h, show } from './dom.js';
import { counted, whole } from './format.js';
import { events, nodes, pods, workloads } from './lists.js';
import { overview } from './overview.js';
import { card, empty, icon, notice, pill, sentence } from './parts.js';
import { href, place } from './place.js';
import { rewind } from './table.js';
import { traffic } from './traffic.js';

const views = new Map(Object.entries({ overview, traffic, workloads, pods, nodes, events }));
const $ = id => document.getElementById(id);

// narrow keeps what is in the chosen namespace, and has every word of the filter.
function narrow(all) {
  const { namespace } = place();
  const words = $('search').value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = row => [row.name, row.namespace, row.kind, row.state, row.node, row.message].join(' ').toLowerCase();
  const has = row => (!namespace || row.namespace === namespace || row.kind === 'Node') && words.every(word => text(row).includes(word));
  return { has, workloads: all.workloads.filter(has), pods: all.pods.filter(has), nodes: all.nodes.filter(has), events: all.events.filter(has) };
}

function drawFrame(view, all, shown, error) {
  show($('title'), sentence(view));
  document.title = `${sentence(view)} · proa`;
  show($('nav'), [...views.keys()].map(name => {
    const unwell = name !== 'events' && shown?.[name]?.filter(row => !row.healthy).length;
    return h('a', { href: href({ view: name, open: '' }), title: sentence(name), 'aria-current': name === view && 'page' },
      icon(name), h('span', {}, sentence(name)), unwell > 0 && pill(whole(unwell), 'bad'));
  }));
  show($('link'), h('p', { class: `dot ${error ? 'bad' : 'good'}` }, error ? 'Not connected' : 'Live, read-only'), all?.server.replace('https://', ''));
  const names = new Set([place().namespace, ...[all?.pods ?? [], all?.workloads ?? []].flat().map(row => row.namespace)].filter(Boolean).sort());
  show($('namespace'), h('option', { value: '' }, all?.scope || 'All namespaces'), !all?.scope && [...names].map(name => h('option', { value: name }, name)));
  if ($('namespace').value !== place().namespace && !all?.scope) $('namespace').value = place().namespace;
}

function drawDetail(all) {
  const { open } = place();
  const [panel, log] = [$('detail'), $('log')];
  const following = !log || log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  const opening = open && all && panel.hidden;
  panel.hidden = !open || !all;
  show(panel, !panel.hidden && detail(open, all));
  if (following) $('log')?.scrollTo(0, $('log').scrollHeight);
  if (opening) panel.focus();
}

const unread = missing => h('details', { class: 'notice quiet' },
  h('summary', {}, `${counted(missing.length, 'list')} could not be read`), missing.map(text => h('p', {}, text)));

function draw() {
  const view = views.has(place().view) ? place().view : 'overview';
  const { value, error } = live('state');
  const all = error?.status === 401 ? undefined : value;
  const shown = all && narrow(all);
  drawFrame(view, all, shown, error);
  drawDetail(all);
  if (error?.status === 401) {
    show($('view'), card('', empty('locked', 'This page needs a link', 'Each link works once. Open the last one that `proa dashboard` has printed.')));
    return;
  }
  show($('view'),
    error && notice(error.status ? `The cluster does not answer: ${error.message}` : 'proa dashboard has stopped. This is the last that it said.', 'bad'),
    all?.missing.length > 0 && unread(all.missing),
    all && views.get(view)(shown, all));
}

function setTheme(theme) {
  if (theme) localStorage.setItem('theme', document.documentElement.dataset.theme = theme);
}

setTheme(localStorage.getItem('theme'));
show($('theme'), icon('theme'));
$('theme').addEventListener('click', () => {
  const now = document.documentElement.dataset.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
  setTheme(now === 'dark' ? 'light' : 'dark');
});
$('search').addEventListener('input', () => { rewind(); draw(); });
$('namespace').addEventListener('change', event => { rewind(); location.hash = href({ namespace: event.target.value }); });
addEventListener('keydown', event => {
  if (event.key === 'Escape') location.hash = href({ open: '' });
  if (event.key === '/' && event.target !== $('search')) { event.preventDefault(); $('search').focus(); }
});

await signIn();
addEventListener('hashchange', () => signIn().then(draw));
addEventListener('redraw', draw);
setInterval(() => document.hidden || draw(), 1000);
draw();
