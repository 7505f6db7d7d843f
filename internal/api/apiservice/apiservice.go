// Package apiservice serves the groups that are neither built in nor defined by a
// CRD: those of extension servers, named by APIServices, and those that another
// part of this process handles.
//
// A request reaches an extension server only after this one has authorised it,
// and carries its user in the front proxy's headers, never their credentials.
package apiservice

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/client-go/rest"
	registration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/store"
)

// A Group is one version of an API group that a handler of this process serves.
// An APIService for the same version takes its place.
type Group struct {
	Version schema.GroupVersion
	// Resources are listed in discovery, which the server answers itself.
	Resources []metav1.APIResource
	// Handler gets the authorised requests below /apis/GROUP/VERSION/. Their
	// contexts hold the user and a request.RequestInfo.
	Handler http.Handler
}

// Config is what an Aggregator needs of the server.
type Config struct {
	Client   *rest.Config
	Usage    *store.Usage
	Backends *backend.Resolver
	// Identity is the front proxy's certificate.
	Identity tls.Certificate
	Groups   []Group
}

// An Aggregator routes requests by their group and version.
type Aggregator struct {
	config  Config
	log     *slog.Logger
	client  registration.APIServiceInterface
	remotes atomic.Pointer[remotes]
}

// remotes is never changed once it is shared.
type remotes map[schema.GroupVersion]*remote

// New returns an aggregator that knows of no extension server until it is loaded.
func New(config Config, log *slog.Logger) (*Aggregator, error) {
	client, err := registration.NewForConfig(config.Client)
	if err != nil {
		return nil, fmt.Errorf("make a client for APIServices: %w", err)
	}
	a := &Aggregator{config: config, log: log, client: client.APIServices()}
	a.remotes.Store(&remotes{})
	return a, nil
}

// Wrap returns a handler that leaves to local whatever is not the aggregator's.
func (a *Aggregator) Wrap(local http.Handler, codecs runtime.NegotiatedSerializer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		path, grouped := strings.CutPrefix(req.URL.Path, "/apis/")
		if !grouped {
			local.ServeHTTP(w, req)
			return
		}
		group, path, _ := strings.Cut(path, "/")
		version, path, _ := strings.Cut(path, "/")
		gv := schema.GroupVersion{Group: group, Version: version}
		own := slices.IndexFunc(a.config.Groups, func(g Group) bool { return g.Version == gv })
		switch remote := (*a.remotes.Load())[gv]; {
		case remote != nil:
			remote.ServeHTTP(w, req)
		case own < 0:
			local.ServeHTTP(w, req)
		case path == "":
			resources := discovery.APIResourceListerFunc(func() []metav1.APIResource { return a.config.Groups[own].Resources })
			discovery.NewAPIVersionHandler(codecs, gv, resources).ServeHTTP(w, req)
		default:
			a.config.Groups[own].Handler.ServeHTTP(w, req)
		}
	})
}

// Versions returns what the aggregator serves, the extension servers' by priority.
func (a *Aggregator) Versions() (served []schema.GroupVersion) {
	for _, group := range a.config.Groups {
		served = append(served, group.Version)
	}
	for _, r := range a.byPriority() {
		served = append(served, r.version)
	}
	return served
}

func (a *Aggregator) byPriority() []*remote {
	return slices.SortedFunc(maps.Values(*a.remotes.Load()), func(x, y *remote) int {
		return cmp.Or(cmp.Compare(y.spec.GroupPriorityMinimum, x.spec.GroupPriorityMinimum), strings.Compare(x.version.String(), y.version.String()))
	})
}
