// Talks to `proa dashboard`, and keeps each answer fresh for as long as the page draws it.
import { redraw } from './dom.js';

const answers = new Map();

async function call(path, secret, method = 'GET') {
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${secret}` } });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response.json();
}

// signIn trades the link's token for a session, and takes it out of the address bar.
export async function signIn() {
  const token = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (!token) return;
  history.replaceState(null, '', '#overview');
  answers.clear();
  // With a used link, the browser goes on with the session that it has, if any.
  await call('api/session', token, 'POST').then(key => localStorage.setItem('session', key), () => {});
}

// live returns the latest {value, error} for a question, and asks again once that is older than some seconds.
export function live(name, query = {}, seconds = 2) {
  const path = `api/${name}?${new URLSearchParams(query)}`;
  const now = Date.now();
  if (!answers.has(path)) answers.set(path, { due: 0 });
  const answer = answers.get(path);
  if (answer.due <= now && !document.hidden) {
    answer.due = Infinity;
    call(path, localStorage.getItem('session'))
      .then(value => Object.assign(answer, { value, error: null }), error => Object.assign(answer, { error }))
      .then(() => { answer.due = Date.now() + seconds * 1000; redraw(); });
    for (const [other, { due }] of answers) if (due < now - 60_000) answers.delete(other);
  }
  return answer;
}

export const about = ({ kind, namespace, name }) => ({ kind, namespace, name });
