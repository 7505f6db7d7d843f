// The small parts that views share.
import { h, svg } from './dom.js';
import { hrefOf } from './place.js';

// Icons are paths in a square of 24.
export const glyphs = {
  overview: 'M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z',
  workloads: 'M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5',
  pods: 'M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9',
  nodes: 'M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01',
  events: 'M3 12h4l3-7 4 14 3-7h4',
  traffic: 'M3 10h4v4H3zM17 3h4v4h-4zM17 17h4v4h-4zM7 12c6 0 4-7 10-7M7 12c6 0 4 7 10 7',
  locked: 'M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 017 0v3',
  unlocked: 'M6 11h12v9H6zM8.5 11V7a3.5 3.5 0 016.8-1',
  denied: 'M12 4a8 8 0 100 16 8 8 0 000-16zM6.5 6.5l11 11',
  failed: 'M12 4l9 16H3zM12 10v4M12 17h.01',
  outside: 'M12 3a9 9 0 100 18 9 9 0 000-18zM3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18z',
  well: 'M12 3a9 9 0 100 18 9 9 0 000-18zM8 12.5l3 3 5-6',
  theme: 'M20 14.5A8.5 8.5 0 019.5 4 8.5 8.5 0 1020 14.5z',
  close: 'M6 6l12 12M18 6L6 18',
  back: 'M14 6l-6 6 6 6',
  next: 'M10 6l6 6-6 6',
};

const passing = ['Pending', 'ContainerCreating', 'PodInitializing', 'Terminating', 'Updating', 'Degraded', 'NotReady', 'Cordoned'];
const resting = ['Idle', 'Completed', 'Complete', 'Suspended', 'Scheduled'];

export function toneOf(row) {
  if (row.healthy) return resting.includes(row.state) ? 'quiet' : 'good';
  return passing.includes(row.state) && !(row.kind === 'Node' && row.state === 'NotReady') ? 'warn' : 'bad';
}

export const icon = name => svg('svg', { class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': true }, svg('path', { d: glyphs[name] }));
export const pill = (text, tone) => h('span', { class: `pill ${tone}` }, text);
export const status = row => pill(row.state, toneOf(row));
export const muted = text => h('span', { class: 'muted' }, text);
export const link = (row, text = row.name) => h('a', { href: hrefOf(row), title: row.name }, text);
export const card = (title, ...body) => h('section', { class: 'card' }, title && h('h2', {}, title), body);
export const empty = (name, title, text, tone = '') => h('div', { class: `empty ${tone}` }, icon(name), h('strong', {}, title), text && h('p', {}, prose(text)));
export const notice = (text, tone = 'warn') => h('div', { class: `notice ${tone}`, role: 'status' }, text);
export const bar = (share, tone) => h('span', { class: `bar ${tone}`, '--share': `${Math.round(100 * share) || 0}%` });
export const load = share => bar(share, share > 0.9 ? 'bad' : share > 0.75 ? 'warn' : 'accent');

// prose sets what is between backticks as code.
export const prose = text => text.split('`').map((part, i) => (i % 2 ? h('code', {}, part) : part));
export const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);
