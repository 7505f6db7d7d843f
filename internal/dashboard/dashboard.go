// Package dashboard serves a read-only page about a cluster.
//
// It asks the API only while a page is open, only to read, and with the caller's
// own credentials. The files of the page are public; all that is about the
// cluster needs a session (gate.go), and reaches the page as JSON, which the page
// turns into text nodes and never into markup.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	metrics "k8s.io/metrics/pkg/client/clientset/versioned"

	"cluster.local/proa/internal/why"
)

//go:embed page
var files embed.FS

// patience bounds the API's answers to one question of the page.
const patience = 20 * time.Second

// Config describes a dashboard.
type Config struct {
	API *rest.Config
	// Namespace is the only one shown, if it is set. Home is shown to a caller who may not list the pods of all.
	Namespace, Home string
	// Port is the one of 127.0.0.1 on which it is served.
	Port int
	// Invite is given each link that opens it, once the one before is used.
	Invite func(link string)
}

type server struct {
	Config
	client  kubernetes.Interface
	metrics metrics.Interface
	why     *why.Cluster
	meter   meter
}

// New returns the handler, and gives Invite the first link.
func New(ctx context.Context, cfg Config) (http.Handler, error) {
	s := &server{Config: cfg}
	api := rest.CopyConfig(cfg.API)
	api.QPS, api.WarningHandlerWithContext = -1, rest.NoWarnings{}
	var clientErr, metricsErr, whyErr error
	s.metrics, metricsErr = metrics.NewForConfig(api)
	s.why, whyErr = why.New(api)
	api.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	s.client, clientErr = kubernetes.NewForConfig(api)
	page, pageErr := fs.Sub(files, "page")
	if err := errors.Join(clientErr, metricsErr, whyErr, pageErr); err != nil {
		return nil, err
	}
	if err := s.chooseScope(ctx); err != nil {
		return nil, err
	}
	g, paths := newGate(cfg.Port, cfg.Invite), http.NewServeMux()
	paths.Handle("GET /", http.FileServerFS(page))
	paths.HandleFunc("POST /api/session", g.admit)
	paths.Handle("GET /api/state", g.private(answer(s.state)))
	paths.Handle("GET /api/usage", g.private(answer(s.usage)))
	paths.Handle("GET /api/traffic", g.private(answer(s.traffic)))
	paths.Handle("GET /api/object", g.private(answer(s.object)))
	paths.Handle("GET /api/why", g.private(answer(s.explain)))
	paths.Handle("GET /api/log", g.private(answer(s.log)))
	return g.local(paths), nil
}

func answer[T any](ask func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		switch value, err := ask(r.WithContext(ctx)); {
		case apierrors.IsForbidden(err):
			http.Error(w, err.Error(), http.StatusForbidden)
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadGateway)
		default:
			reply(w, value)
		}
	})
}

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The page asks again.
}
