// Spells numbers and times.

export const whole = n => Math.round(n).toLocaleString('en');
export const rounded = n => (n >= 10 || n === 0 ? whole(n) : Math.max(n, 0.1).toFixed(1));
export const cores = thousandths => (thousandths < 1000 ? `${thousandths}m` : String(+(thousandths / 1000).toFixed(1)));
export const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${rounded(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function age(since) {
  const seconds = Math.max(0, (Date.now() - Date.parse(since)) / 1000);
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= size) ?? [1, 's'];
  return `${Math.floor(seconds / size)}${unit}`;
}
