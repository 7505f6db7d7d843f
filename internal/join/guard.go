package join

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/pki"
)

// A Guard turns away the certificates of nodes that have been removed, and ends
// the requests that they have open.
type Guard struct {
	client kubernetes.Interface

	mu    sync.Mutex
	known map[string]*standing // by node
}

// A standing is what the guard has read of a Node. It lasts until that changes.
type standing struct {
	key   atomic.Pointer[string]
	lasts context.Context
	end   context.CancelFunc
}

// NewGuard returns a guard that follows the informer of Nodes.
func NewGuard(client kubernetes.Interface, nodes cache.SharedIndexInformer) (*Guard, error) {
	g := &Guard{client: client, known: map[string]*standing{}}
	_, err := nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(before, after any) {
			if node := after.(*corev1.Node); node.Annotations[KeyAnnotation] != before.(*corev1.Node).Annotations[KeyAnnotation] {
				g.forget(node.Name)
			}
		},
		DeleteFunc: func(node any) {
			if name, err := cache.DeletionHandlingObjectToName(node); err == nil {
				g.forget(name.Name)
			}
		},
	})
	return g, err
}

func (g *Guard) forget(node string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.known[node]; s != nil {
		s.end()
		delete(g.known, node)
	}
}

// Dismiss ends every node's requests, so that they look for a server that can hear the store.
func (g *Guard) Dismiss() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.known {
		s.end()
	}
	clear(g.known)
}

// Wrap guards a handler, which still has to verify the certificate.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.PeerCertificates) == 0 {
			next.ServeHTTP(w, r)
			return
		}
		shown := r.TLS.PeerCertificates[0]
		node, isNode := NodeOf(shown)
		if !isNode || IsAdministrator(shown) {
			next.ServeHTTP(w, r)
			return
		}
		// A node may hear of its removal before this guard does, and must not undo it.
		afresh := r.Method != http.MethodGet && strings.HasPrefix(r.URL.Path, "/api/v1/nodes")
		lasts, err := g.check(r.Context(), node, shown, afresh)
		if Refused(err) {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		} else if err != nil {
			Fail(w, err)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(lasts, cancel)()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (g *Guard) check(ctx context.Context, name string, shown *x509.Certificate, afresh bool) (lasts context.Context, err error) {
	g.mu.Lock()
	s := g.known[name]
	if s == nil { // It is there before the read, so that no later change can miss it.
		s = &standing{}
		s.lasts, s.end = context.WithCancel(context.Background())
		g.known[name] = s
	}
	g.mu.Unlock()
	key := pki.KeyID(shown)
	if known := s.key.Load(); known != nil && *known == key && !afresh {
		return s.lasts, nil
	}
	node, err := g.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || CheckName(name) != nil:
		g.forget(name)
	case err != nil:
		return nil, err
	case node.Annotations[KeyAnnotation] == key:
		s.key.Store(&key)
		return s.lasts, nil
	}
	return nil, Refusal(fmt.Sprintf("node %.80s was removed from the cluster", name))
}
