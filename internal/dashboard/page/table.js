// A table that sorts, and shows one page of its rows at a time.
import { h, redraw } from './dom.js';
import { whole } from './format.js';
import { icon, empty } from './parts.js';

const pageSize = 50;
const settings = new Map();
const collator = new Intl.Collator('en', { numeric: true });
export const compare = (a, b) => (typeof a === 'string' ? collator.compare(a, b) : a - b);

export function rewind() {
  for (const set of settings.values()) set.page = 0;
}

// A column has a title, a value to sort by, and optionally a cell to show in its place and a class.
// Until one is chosen, rows keep their order.
export function table(name, columns, rows) {
  if (!rows.length) return empty('overview', 'Nothing to show', 'Nothing matches the namespace and the filter.');
  if (!settings.has(name)) settings.set(name, { by: -1, direction: 1, page: 0 });
  const set = settings.get(name);
  const change = changes => { Object.assign(set, changes); redraw(); };
  const value = columns[set.by]?.value;
  const sorted = value ? rows.toSorted((a, b) => set.direction * compare(value(a), value(b))) : rows;
  set.page = Math.min(set.page, Math.ceil(rows.length / pageSize) - 1);
  const first = set.page * pageSize;
  const shown = sorted.slice(first, first + pageSize);

  const heading = (column, i) => h('th', { class: column.class, 'aria-sort': i === set.by && (set.direction > 0 ? 'ascending' : 'descending') },
    h('button', { onclick: () => change({ by: i, direction: i === set.by ? -set.direction : 1, page: 0 }) }, column.title));
  const turn = (glyph, label, by, disabled) => h('button', { class: 'tool', 'aria-label': label, disabled, onclick: () => change({ page: set.page + by }) }, icon(glyph));
  return h('div', { 'data-key': name },
    h('div', { class: 'scroll' }, h('table', {},
      h('thead', {}, h('tr', {}, columns.map(heading))),
      h('tbody', {}, shown.map(row => h('tr', {}, columns.map(column => h('td', { class: column.class }, (column.cell ?? column.value)(row)))))))),
    rows.length > pageSize && h('div', { class: 'pager' },
      `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(rows.length)}`,
      turn('back', 'Previous page', -1, first === 0), turn('next', 'Next page', 1, first + pageSize >= rows.length)));
}
