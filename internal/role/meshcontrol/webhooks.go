package meshcontrol

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corelisters "k8s.io/client-go/listers/core/v1"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/kinds"
)

// maxReview leaves room for two versions of the largest object that an API takes.
const maxReview = 8 << 20

func serveWebhooks(ctx context.Context, listener net.Listener, settings inject.Settings, configMaps corelisters.ConfigMapNamespaceLister) error {
	mux := http.NewServeMux()
	mux.HandleFunc(layout.ValidatePath, warn)
	mux.Handle(layout.InjectPath, inject.Webhook(settings, func(name string) map[string]string {
		if found, err := configMaps.Get(name); err == nil {
			return found.Data
		}
		return nil
	}))
	server := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// warn admits every object of the mesh's kinds, and says what of it has no effect.
func warn(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	var object unstructured.Unstructured
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&review); err != nil || review.Request == nil || object.UnmarshalJSON(review.Request.Object.Raw) != nil {
		http.Error(w, "the body must be an AdmissionReview with an object", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: kinds.Warnings(&object)}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // The caller notices.
}
