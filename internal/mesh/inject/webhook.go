package inject

import (
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// maxReview leaves room for the largest object that an API takes.
const maxReview = 8 << 20

// Webhooks returns those of the MutatingWebhookConfiguration. While the injector
// is away, the pods that it would see are refused.
func Webhooks(client admissionregistrationv1.WebhookClientConfig, revision string, config *Config) (hooks []admissionregistrationv1.MutatingWebhook) {
	for _, i := range invitations(config.revisions(revision), config.values.SidecarInjectorWebhook.EnableNamespacesByDefault) {
		hooks = append(hooks, admissionregistrationv1.MutatingWebhook{
			Name: i.name + "sidecar-injector.istio.io", ClientConfig: client, AdmissionReviewVersions: []string{"v1"},
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: i.namespace}, ObjectSelector: &metav1.LabelSelector{MatchExpressions: i.pod},
			FailurePolicy: new(admissionregistrationv1.Fail), SideEffects: new(admissionregistrationv1.SideEffectClassNone),
			ReinvocationPolicy: new(admissionregistrationv1.IfNeededReinvocationPolicy), // for the containers that others add
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		})
	}
	return hooks
}

// Webhook answers the API's reviews of new pods. configMap returns the data of
// one in the root namespace, or nil.
func Webhook(settings Settings, configMap func(name string) map[string]string) http.Handler {
	var parser Parser
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "the body must be an AdmissionReview with a request", http.StatusBadRequest)
			return
		}
		response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if err := answer(review.Request, response, settings, parser.Parse(configMap(ConfigMap), configMap(MeshConfigMap))); err != nil {
			response.Allowed, response.Result = false, &metav1.Status{Code: http.StatusBadRequest, Message: "inject a sidecar: " + err.Error()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // The caller notices.
	})
}

func answer(request *admissionv1.AdmissionRequest, response *admissionv1.AdmissionResponse, settings Settings, config *Config) error {
	var object fields
	if err := utiljson.Unmarshal(request.Object.Raw, &object); err != nil {
		return fmt.Errorf("read the pod: %w", err)
	}
	var changed bool
	var err error
	if changed, response.Warnings, err = edit(object, request.Namespace, settings, config); err != nil || !changed {
		return err
	}
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value fields `json:"value"`
	}
	metadata, _ := object["metadata"].(fields)
	spec, _ := object["spec"].(fields)
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	response.Patch, err = json.Marshal([]operation{{"add", "/metadata", metadata}, {"add", "/spec", spec}})
	return err
}
