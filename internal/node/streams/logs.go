package streams

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"cluster.local/proa/internal/node/podlog"
)

func (s *Server) logs(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	options, err := logOptions(query, time.Now())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	run, ok := s.find(w, r, query.Get("previous") == "true")
	if !ok {
		return
	}
	if query.Get("follow") == "true" {
		options.Follow = s.pods.Ended(r.Context(), run)
	}
	w.Header().Set("Content-Type", "text/plain")
	err = podlog.Copy(r.Context(), w, run.LogPath, options)
	// A container that could not start may have no log.
	if err != nil && !errors.Is(err, fs.ErrNotExist) && r.Context().Err() == nil {
		http.Error(w, "read the log: "+err.Error(), http.StatusInternalServerError)
	}
}

func logOptions(query url.Values, now time.Time) (options podlog.Options, err error) {
	options.Timestamps = query.Get("timestamps") == "true"
	if text := query.Get("sinceTime"); text != "" {
		if options.Since, err = time.Parse(time.RFC3339, text); err != nil {
			return options, fmt.Errorf("sinceTime: %w", err)
		}
	}
	for name, set := range map[string]func(int64){
		"tailLines":    func(n int64) { options.Tail = &n },
		"limitBytes":   func(n int64) { options.Limit = n },
		"sinceSeconds": func(n int64) { options.Since = time.Unix(now.Unix()-n, 0) },
	} {
		if text := query.Get(name); text != "" {
			n, err := strconv.ParseUint(text, 10, 63)
			if err != nil {
				return options, fmt.Errorf("%s: %w", name, err)
			}
			set(int64(n))
		}
	}
	return options, nil
}
