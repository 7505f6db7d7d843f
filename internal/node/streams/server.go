// Package streams serves logs, exec, attach and port-forward on the kubelet's
// paths. Whoever mounts them must have authorised the caller.
package streams

import (
	"net/http"

	"cluster.local/proa/internal/node/agent"
)

// A Server answers for the pods of one agent.
type Server struct{ pods *agent.Agent }

// Register adds the paths for an agent's pods.
func Register(mux *http.ServeMux, pods *agent.Agent) {
	s := &Server{pods}
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", s.logs)
	mux.HandleFunc("/exec/{namespace}/{pod}/{container}", s.exec)
	mux.HandleFunc("/attach/{namespace}/{pod}/{container}", s.attach)
	mux.HandleFunc("/portForward/{namespace}/{pod}", s.portForward)
}

// find returns a run of the container that the request names, or answers why not.
func (s *Server) find(w http.ResponseWriter, r *http.Request, previous bool) (agent.Run, bool) {
	run, err := s.pods.FindRun(r.Context(), r.PathValue("namespace"), r.PathValue("pod"), r.PathValue("container"), previous)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return run, err == nil
}
