package apiservice

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const pathV2, pathV3 = "/openapi/v2", "/openapi/v3"

// documents adds what the extension servers publish to the local documents. A
// server that publishes nothing, or nothing readable, is left out.
type documents struct {
	aggregator *Aggregator
	local      http.Handler

	mu       sync.Mutex
	tag      string // of the inputs of the merged v2 document
	json     []byte
	protobuf func() ([]byte, error)
}

// WrapOpenAPI returns the handler for /openapi/.
func (a *Aggregator) WrapOpenAPI(local http.Handler) http.Handler {
	return &documents{aggregator: a, local: local}
}

func (d *documents) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	remotes := slices.DeleteFunc(d.aggregator.byPriority(), func(r *remote) bool { return !r.available.Load() })
	asked := slices.IndexFunc(remotes, func(r *remote) bool { return req.URL.Path == pathV3+"/apis/"+r.version.String() })
	var err error
	switch {
	case asked >= 0:
		remotes[asked].ServeHTTP(w, req)
	case len(remotes) > 0 && req.URL.Path == pathV3:
		err = d.serveIndex(req.Context(), w, remotes)
	case len(remotes) > 0 && req.URL.Path == pathV2:
		err = d.serveV2(w, req, remotes)
	default:
		d.local.ServeHTTP(w, req)
	}
	if err != nil {
		http.Error(w, fmt.Sprintf("merge %s: %v", req.URL.Path, err), http.StatusInternalServerError)
	}
}

func (d *documents) own(ctx context.Context, path string) []byte {
	response := httptest.NewRecorder()
	d.local.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
	return response.Body.Bytes()
}

// published returns a document of the server, or nil.
func (r *remote) published(ctx context.Context, path string) []byte {
	addresses, err := r.backends.Addresses(ctx, r.target)
	if err != nil {
		return nil
	}
	document, _ := r.fetch(ctx, addresses[0], path) // Publishing is optional.
	return document
}

func (d *documents) serveIndex(ctx context.Context, w http.ResponseWriter, remotes []*remote) error {
	var index handler3.OpenAPIV3Discovery
	if err := json.Unmarshal(d.own(ctx, pathV3), &index); err != nil {
		return err
	}
	for _, r := range remotes {
		var theirs handler3.OpenAPIV3Discovery
		name := "apis/" + r.version.String()
		if json.Unmarshal(r.published(ctx, pathV3), &theirs) == nil && strings.HasPrefix(theirs.Paths[name].ServerRelativeURL, pathV3+"/"+name) {
			index.Paths[name] = theirs.Paths[name]
		}
	}
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(index)
}

func (d *documents) serveV2(w http.ResponseWriter, req *http.Request, remotes []*remote) error {
	parts := [][]byte{d.own(req.Context(), pathV2)}
	sum := sha256.New()
	sum.Write(parts[0])
	for _, r := range remotes {
		parts = append(parts, r.published(req.Context(), pathV2))
		fmt.Fprintf(sum, "%s %s", r.version, parts[len(parts)-1])
	}
	tag := fmt.Sprintf("%X", sum.Sum(nil))
	merged, protobuf, err := d.merged(tag, parts, remotes)
	contentType := "application/json"
	if accept := req.Header.Get("Accept"); err == nil && strings.Contains(accept, "+protobuf") && !strings.HasPrefix(accept, contentType) {
		contentType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
		merged, err = protobuf()
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Vary", "Accept")
	w.Header().Set("Etag", `"`+tag+`"`)
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(merged))
	return nil
}

// merged takes the local document, then one for each remote.
func (d *documents) merged(tag string, parts [][]byte, remotes []*remote) (document []byte, protobuf func() ([]byte, error), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.tag == tag {
		return d.json, d.protobuf, nil
	}
	var whole spec.Swagger
	if err := whole.UnmarshalJSON(parts[0]); err != nil {
		return nil, nil, err
	}
	for i, r := range remotes {
		var theirs spec.Swagger
		if theirs.UnmarshalJSON(parts[i+1]) != nil || theirs.Paths == nil {
			continue
		}
		relevant := aggregator.FilterSpecByPathsWithoutSideEffects(&theirs, []string{"/apis/" + r.version.String() + "/"})
		if err := aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(&whole, relevant); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", r.version, err)
		}
	}
	if document, err = whole.MarshalJSON(); err != nil {
		return nil, nil, err
	}
	d.tag, d.json, d.protobuf = tag, document, sync.OnceValues(func() ([]byte, error) { return handler.ToProtoBinary(document) })
	return d.json, d.protobuf, nil
}
