// The address's fragment says what is shown: #VIEW?namespace=NAME&open=KIND/NAMESPACE/NAME.

export function place() {
  const [view, query] = location.hash.slice(1).split('?');
  return { namespace: '', open: '', ...Object.fromEntries(new URLSearchParams(query)), view };
}

// href leads to the present place, with some changes.
export function href(changes) {
  const { view, ...rest } = { ...place(), ...changes };
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#${view}${query && '?'}${query}`;
}

export const idOf = row => `${row.kind}/${row.namespace}/${row.name}`;
export const hrefOf = row => href({ open: idOf(row) });
