// Package streams serves a node's logs, exec, attach and port-forward to the API
// server, on the kubelet's paths.
//
// The API server has authorised the user by then. This server admits only
// clients with a certificate in system:masters, which is what the API shows.
package streams

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/runtime"
)

// Config says where and as whom the server listens.
type Config struct {
	Listener    net.Listener
	Certificate tls.Certificate
	ClientCAs   *x509.CertPool
}

// A Server answers for the pods of one agent.
type Server struct {
	cfg     Config
	pods    *agent.Agent
	runtime *runtime.Runtime
	log     *slog.Logger
}

// New returns a server that is not yet serving.
func New(cfg Config, pods *agent.Agent, rt *runtime.Runtime, log *slog.Logger) *Server {
	return &Server{cfg: cfg, pods: pods, runtime: rt, log: log}
}

// Run serves until ctx is cancelled.
func (s *Server) Run(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", s.logs)
	mux.HandleFunc("/exec/{namespace}/{pod}/{container}", s.exec)
	mux.HandleFunc("/attach/{namespace}/{pod}/{container}", s.attach)
	mux.HandleFunc("/portForward/{namespace}/{pod}", s.portForward)
	server := &http.Server{
		Handler:           mastersOnly(mux),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 30 * time.Second,
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{s.cfg.Certificate},
			ClientCAs:    s.cfg.ClientCAs, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS12,
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ServeTLS(s.cfg.Listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func mastersOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(r.TLS.PeerCertificates[0].Subject.Organization, "system:masters") {
			http.Error(w, "only the API server may call a node; go through it", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// find returns a run of the container that the request names, or answers why not.
func (s *Server) find(w http.ResponseWriter, r *http.Request, previous bool) (agent.Run, bool) {
	run, err := s.pods.FindRun(r.Context(), r.PathValue("namespace"), r.PathValue("pod"), r.PathValue("container"), previous)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return run, err == nil
}
