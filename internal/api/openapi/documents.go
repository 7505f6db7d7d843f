package openapi

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
)

const (
	pathV2 = "/openapi/v2"
	pathV3 = "/openapi/v3"
)

// Documents serves /openapi/v2 and /openapi/v3. Each request sees the CRDs as
// they are then.
//
// A document's tag is a hash of what it is made from and not of its text, so the
// index of v3 can be served without building anything. Only encoded documents
// are kept, as their structs are far larger.
type Documents struct {
	source Source
	run    string // in every tag, since another run may serve other types

	mu    sync.Mutex
	built map[string]*document // by path
}

// A document is one version of what a path serves.
type document struct {
	tag            string
	json, protobuf func() ([]byte, error)
}

// NewDocuments returns a handler for /openapi/.
func NewDocuments(source Source) *Documents { return &Documents{source: source, run: rand.Text()} }

func (d *Documents) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	current := d.refresh()
	if req.URL.Path == pathV3 {
		serveIndex(w, current)
		return
	}
	doc := current[req.URL.Path]
	if doc == nil {
		http.NotFound(w, req)
		return
	}
	encode, contentType := doc.json, "application/json"
	if accept := req.Header.Get("Accept"); strings.Contains(accept, "+protobuf") && !strings.HasPrefix(accept, contentType) {
		encode, contentType = doc.protobuf, "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
		if req.URL.Path == pathV2 {
			contentType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
		}
	}
	data, err := encode()
	if err != nil {
		http.Error(w, fmt.Sprintf("build %s: %v", req.URL.Path, err), http.StatusInternalServerError)
		return
	}
	if req.URL.Query().Get("hash") == doc.tag {
		w.Header().Set("Cache-Control", "public, immutable")
		w.Header().Set("Expires", time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat))
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Vary", "Accept")
	w.Header().Set("Etag", `"`+doc.tag+`"`)
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(data))
}

func serveIndex(w http.ResponseWriter, documents map[string]*document) {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for path, doc := range documents {
		if group, ok := strings.CutPrefix(path, pathV3+"/"); ok {
			index.Paths[group] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path + "?hash=" + doc.tag}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(index) // It fails only if the client has gone.
}

// refresh returns the documents by path, keeping those whose inputs are unchanged.
func (d *Documents) refresh() map[string]*document {
	d.mu.Lock()
	defer d.mu.Unlock()
	current := map[string]*document{}
	add := func(path string, inputs []customVersion, build func() (json.Marshaler, error), toProtobuf func([]byte) ([]byte, error)) {
		tag := d.tag(inputs)
		if current[path] = d.built[path]; current[path] == nil || current[path].tag != tag {
			current[path] = newDocument(tag, build, toProtobuf)
		}
	}
	custom := d.source.customVersions()
	add(pathV2, custom, func() (json.Marshaler, error) { return d.source.wholeV2(custom) }, handler.ToProtoBinary)

	builtIn, groups := map[string]bool{}, map[string][]customVersion{}
	for root := range d.source.Services {
		path := pathV3 + strings.TrimSuffix(root, "/")
		builtIn[path] = true
		add(path, nil, func() (json.Marshaler, error) { return d.source.builtInV3(root) }, handler3.ToV3ProtoBinary)
	}
	for _, c := range custom {
		if path := pathV3 + "/apis/" + c.crd.Spec.Group + "/" + c.version; !builtIn[path] {
			groups[path] = append(groups[path], c)
		}
	}
	for path, members := range groups {
		add(path, members, func() (json.Marshaler, error) { return customV3(members) }, handler3.ToV3ProtoBinary)
	}
	d.built = current
	return current
}

func (d *Documents) tag(inputs []customVersion) string {
	sum := sha256.New()
	fmt.Fprintln(sum, d.run)
	for _, c := range inputs {
		fmt.Fprintln(sum, c.crd.UID, c.crd.Generation)
	}
	return fmt.Sprintf("%X", sum.Sum(nil))
}

func newDocument(tag string, build func() (json.Marshaler, error), toProtobuf func([]byte) ([]byte, error)) *document {
	doc := &document{tag: tag}
	doc.json = sync.OnceValues(func() ([]byte, error) {
		content, err := build()
		if err != nil {
			return nil, err
		}
		data, err := content.MarshalJSON()
		return bytes.Clone(data), err // without the encoder's spare capacity
	})
	doc.protobuf = sync.OnceValues(func() ([]byte, error) {
		data, err := doc.json()
		if err != nil {
			return nil, err
		}
		return toProtobuf(data)
	})
	return doc
}
