package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

// The registers are ConfigMaps. No two writes have the same value.
const (
	registerCount = 2
	registerSpace = "default"
	registerLabel = "register"
	lastValue     = "last"
)

// A version is what a register held at one revision.
type version struct {
	key, value string
	revision   int64
}

func versionOf(register *corev1.ConfigMap) version {
	revision, _ := strconv.ParseInt(register.ResourceVersion, 10, 64) // A zero fails the checks.
	return version{register.Name, register.Data["value"], revision}
}

// object is for a write that succeeds only at v's revision, if it has one.
func (v version) object() *corev1.ConfigMap {
	meta := metav1.ObjectMeta{Name: v.key, Labels: map[string]string{registerLabel: ""}}
	if v.revision != 0 {
		meta.ResourceVersion = strconv.FormatInt(v.revision, 10)
	}
	return &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"value": v.value}}
}

type outcome int

const (
	read    outcome = iota
	written         // and acknowledged
	refused         // as a conflict
	unknown         // a write with no clear answer
)

type operation struct {
	version
	outcome      outcome
	expected     *string // the value that a conditional write replaces
	client       int
	call, answer time.Duration
}

type sighting struct {
	version
	at time.Duration
}

// A history is what clients and watchers of the registers have seen.
type history struct {
	began time.Time
	first int64 // the revision after which watches start

	mu         sync.Mutex
	operations []operation
	watches    [][]sighting
}

func startHistory(t *testing.T, c *cluster, clients *crew, pace time.Duration) *history {
	h := &history{began: time.Now()}
	for i := range registerCount {
		made, err := c.servers[0].CoreV1().ConfigMaps(registerSpace).Create(t.Context(), version{key: fmt.Sprint("register-", i)}.object(), metav1.CreateOptions{})
		must(t, err)
		h.first = versionOf(made).revision
	}
	for i, server := range c.servers {
		h.follow(t, c.servers, i)
		clients.repeat(pace, h.client(server, 2*i))
		clients.repeat(pace, h.client(server, 2*i+1))
	}
	return h
}

// client gets, lists, writes, and writes on the condition that nothing has since it last looked.
func (h *history) client(server kubernetes.Interface, id int) func(context.Context, *rand.Rand) {
	registers, known, count := server.CoreV1().ConfigMaps(registerSpace), map[string]version{}, 0
	return func(ctx context.Context, random *rand.Rand) {
		count++
		key, kind := fmt.Sprint("register-", random.IntN(registerCount)), random.IntN(4)
		op := operation{client: id, call: time.Since(h.began)}
		got, err := &corev1.ConfigMap{}, error(nil)
		switch kind {
		case 0:
			got, err = registers.Get(ctx, key, metav1.GetOptions{})
		case 1:
			var list *corev1.ConfigMapList
			if list, err = registers.List(ctx, metav1.ListOptions{LabelSelector: registerLabel}); err == nil {
				got = &list.Items[key[len(key)-1]-'0']
			}
		default:
			op.version, op.outcome = version{key: key, value: fmt.Sprint(id, "-", count)}, written
			if last, ok := known[key]; ok && kind == 2 {
				op.revision, op.expected = last.revision, &last.value
			}
			// A repeat by the library could make one write into two.
			err = server.CoreV1().RESTClient().Put().Namespace(registerSpace).Resource("configmaps").Name(key).Body(op.object()).MaxRetries(0).Do(ctx).Into(got)
		}
		switch op.answer = time.Since(h.began); {
		case err == nil:
			op.version = versionOf(got)
			known[key] = op.version
		case op.outcome == read:
			return
		case apierrors.IsConflict(err) && op.expected != nil:
			op.outcome = refused
		default:
			op.outcome = unknown
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.operations = append(h.operations, op)
	}
}

// follow watches from the beginning until the test ends. Every few seconds, and after
// any failure, it goes on at the next server from the last revision that it was told.
func (h *history) follow(t *testing.T, servers []kubernetes.Interface, server int) {
	h.mu.Lock()
	id := len(h.watches)
	h.watches = append(h.watches, nil)
	h.mu.Unlock()
	revision, watchers := h.first, newCrew(t, 0)
	watchers.repeat(100*time.Millisecond, func(context.Context, *rand.Rand) {
		ctx, cancel := context.WithTimeout(watchers.ctx, 6*time.Second)
		defer cancel()
		server++
		events, err := servers[server%len(servers)].CoreV1().ConfigMaps(registerSpace).Watch(ctx, metav1.ListOptions{
			LabelSelector: registerLabel, ResourceVersion: strconv.FormatInt(revision, 10), AllowWatchBookmarks: true, TimeoutSeconds: new(int64(4)),
		})
		if err != nil {
			return
		}
		defer events.Stop()
		for event := range events.ResultChan() {
			register, ok := event.Object.(*corev1.ConfigMap)
			if !ok {
				if err := apierrors.FromObject(event.Object); apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
					t.Errorf("watch %d cannot resume from %d: %v", id, revision, err)
					watchers.cancel()
				}
				return
			}
			if revision = versionOf(register).revision; event.Type != watch.Bookmark {
				h.mu.Lock()
				h.watches[id] = append(h.watches[id], sighting{versionOf(register), time.Since(h.began)})
				h.mu.Unlock()
			}
		}
	})
}

// checkProgress fails while there is too little to judge.
func (h *history) checkProgress() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := (record{operations: h.operations}); min(r.count(read), r.count(written)) < 20 {
		return fmt.Errorf("the clients have done only %d reads and %d writes", r.count(read), r.count(written))
	}
	return nil
}

// finish makes a last write, and returns all that was seen once each watch has brought it.
func (h *history) finish(t *testing.T, c *cluster) record {
	if time.Since(h.began) < 4*time.Minute { // Older revisions may be gone.
		h.follow(t, c.servers, 0)
	}
	var last *corev1.ConfigMap
	must(t, eventually(func() (err error) {
		last, err = c.servers[0].CoreV1().ConfigMaps(registerSpace).Update(t.Context(), version{key: "register-0", value: lastValue}.object(), metav1.UpdateOptions{})
		return err
	}))
	var all record
	must(t, eventually(func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		all = record{operations: h.operations}
		for id, seen := range h.watches {
			end := len(seen) - 1
			for end >= 0 && seen[end].version != versionOf(last) {
				end--
			}
			if end < 0 {
				return fmt.Errorf("watch %d has not brought revision %s", id, last.ResourceVersion)
			}
			all.watches = append(all.watches, seen[:end])
		}
		return nil
	}))
	return all
}
