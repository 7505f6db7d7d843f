package kinds

import (
	"context"
	"reflect"
	"sync"

	"cluster.local/proa/internal/api/store"
)

// memoSize bounds a Memo, which forgets everything when it is full.
const memoSize = 1024

// A Memo is Get and List for a kind that is read on every write and seldom
// changes. It forgets all at each change of the kind, before that change is
// acknowledged, so its answers are as fresh as the store's. They are shared, and
// must not be changed.
type Memo[T object] struct {
	registry *Registry
	tally    *store.Tally

	mu       sync.Mutex
	revision uint64
	answers  map[question][]T
}

// A question without a name is a list.
type question struct{ namespace, name string }

// NewMemo returns a memo that knows nothing yet.
func NewMemo[T object](r *Registry) *Memo[T] {
	resource := r.resources[reflect.TypeFor[T]()].DefaultQualifiedResource
	return &Memo[T]{registry: r, tally: r.config.Store.Follow(resource), answers: map[question][]T{}}
}

// Get reads one object.
func (m *Memo[T]) Get(ctx context.Context, namespace, name string) (obj T, err error) {
	if name == "" {
		return Get[T](ctx, m.registry, namespace, name) // for its error
	}
	found, err := m.ask(question{namespace, name}, func() ([]T, error) {
		obj, err := Get[T](ctx, m.registry, namespace, name)
		return []T{obj}, err
	})
	return found[0], err
}

// List reads the objects of a namespace.
func (m *Memo[T]) List(ctx context.Context, namespace string) ([]T, error) {
	return m.ask(question{namespace: namespace}, func() ([]T, error) { return List[T](ctx, m.registry, namespace) })
}

func (m *Memo[T]) ask(q question, read func() ([]T, error)) ([]T, error) {
	m.mu.Lock()
	revision := m.tally.Revision()
	if revision != m.revision || len(m.answers) >= memoSize {
		clear(m.answers)
		m.revision = revision
	}
	answer, known := m.answers[q]
	m.mu.Unlock()
	if known {
		return answer, nil
	}
	answer, err := read()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && m.revision == revision {
		m.answers[q] = answer
	}
	return answer, err
}
