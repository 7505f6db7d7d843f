package api

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const inNamespace = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}"

func webhook(name, resources, clientConfig, more string) string {
	return `
- {name: ` + name + `.example.com, sideEffects: None, admissionReviewVersions: [v1], ` + inNamespace + `, ` + more + `
   rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: [` + resources + `]}], clientConfig: {caBundle: $CA, ` + clientConfig + `}}`
}

func webhooks(kind string, hooks ...string) string {
	return "apiVersion: admissionregistration.k8s.io/v1\nkind: " + kind + "WebhookConfiguration\nmetadata: {name: $NS}\nwebhooks:" + strings.Join(hooks, "")
}

// patching returns a mutating webhook for pods.
func patching(patch func(corev1.Pod) string) func(*admissionv1.AdmissionReview) {
	return func(review *admissionv1.AdmissionReview) {
		var pod corev1.Pod
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: json.Unmarshal(review.Request.Object.Raw, &pod) == nil && pod.Kind == "Pod",
			PatchType: new(admissionv1.PatchTypeJSONPatch),
		}
		review.Response.Patch = []byte(patch(pod))
	}
}

func TestMutatingWebhooksApplyAtOnceAndAreReinvoked(t *testing.T) {
	ns := newNamespace(t)
	namer := newBackend(t, "", answering(patching(func(pod corev1.Pod) string {
		return `[{"op":"add","path":"/metadata/labels","value":{"last":"` + pod.Spec.Containers[len(pod.Spec.Containers)-1].Name + `"}}]`
	})))
	newBackend(t, ns, answering(patching(func(corev1.Pod) string {
		return `[{"op":"add","path":"/spec/containers/-","value":{"name":"sidecar","image":"sidecar:1"}}]`
	})))
	create(t, ns, webhooks("Mutating",
		webhook("namer", "pods", `url: "`+namer.URL+`"`, "reinvocationPolicy: IfNeeded,"),
		webhook("injector", "pods", "service: {namespace: $NS, name: backend}", "")))

	pod := must(shared.admin.CoreV1().Pods(ns).Create(t.Context(), newPod("app"), metav1.CreateOptions{}))(t)
	if len(pod.Spec.Containers) != 2 || len(pod.Spec.Volumes) != 1 || pod.Labels["last"] != "sidecar" {
		t.Fatalf("got the labels %v and the spec %+v", pod.Labels, pod.Spec)
	}
	if sidecar := pod.Spec.Containers[1]; len(sidecar.VolumeMounts) != 1 || sidecar.ImagePullPolicy == "" {
		t.Errorf("the sidecar lacks its token or its defaults: %+v", sidecar)
	}
	if other := must(shared.admin.CoreV1().Pods(newNamespace(t)).Create(t.Context(), newPod("app"), metav1.CreateOptions{}))(t); len(other.Spec.Containers) != 1 {
		t.Error("a pod of another namespace was changed")
	}
}

func TestValidatingWebhookFailsClosedUntilRemoved(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	newBackend(t, ns, answering(func(review *admissionv1.AdmissionReview) {
		asked := review.Request
		review.Response = &admissionv1.AdmissionResponse{
			UID: asked.UID, Allowed: asked.Name == "good" && asked.Operation == admissionv1.Create, Result: &metav1.Status{Message: "no " + string(asked.Operation)},
		}
	}))
	create(t, ns, webhooks("Validating", webhook("judge", "configmaps, widgets, pods/exec", "service: {namespace: $NS, name: backend}", "")))
	maps := shared.admin.CoreV1().ConfigMaps(ns)
	add := func(name string) error {
		_, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{})
		return err
	}
	succeed(t, add("good"))
	refused(t, add("bad"), `admission webhook "judge.example.com" denied the request: no CREATE`)
	refused(t, maps.Delete(ctx, "good", metav1.DeleteOptions{}), "no DELETE")
	refused(t, shared.admin.CoreV1().RESTClient().Post().Namespace(ns).Resource("pods").Name("app").SubResource("exec").Do(ctx).Error(), "no CONNECT")
	refused(t, shared.admin.CoreV1().RESTClient().Post().AbsPath("/apis/seeded.example.com/v1/namespaces", ns, "widgets").
		Body(must(newWidget("seeded.example.com", 1).MarshalJSON())(t)).Do(ctx).Error(), "no CREATE")

	succeed(t, shared.admin.DiscoveryV1().EndpointSlices(ns).Delete(ctx, "backend", metav1.DeleteOptions{}))
	refused(t, add("late"), `no endpoints available for service "backend"`)
	succeed(t, shared.admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(ctx, ns, metav1.DeleteOptions{}))
	succeed(t, add("late"))
}

func TestValidatingPolicyAppliesAtOnceWithItsParameters(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	create(t, ns, `
apiVersion: v1
kind: ConfigMap
metadata: {name: limits, namespace: $NS}
data: {prefix: team-}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NS}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}
  validations:
  - {expression: "object.metadata.name.startsWith(params.data.prefix)", messageExpression: "'not named for ' + namespaceObject.metadata.name"}
  - {expression: "true || object.spec.misspelt"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NS}
spec:
  policyName: $NS
  validationActions: [Deny]
  paramRef: {name: limits, parameterNotFoundAction: Deny}
  matchResources: {`+inNamespace+`}`)
	_, err := shared.admin.CoreV1().Pods(ns).Create(ctx, newPod("app"), metav1.CreateOptions{})
	refused(t, err, "not named for "+ns)
	must(shared.admin.CoreV1().Pods(ns).Create(ctx, newPod("team-app"), metav1.CreateOptions{}))(t)

	policies := shared.admin.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	eventually(t, func() error {
		checked := must(policies.Get(ctx, ns, metav1.GetOptions{}))(t).Status.TypeChecking
		return holds(checked != nil && len(checked.ExpressionWarnings) == 1 && strings.Contains(checked.ExpressionWarnings[0].Warning, "misspelt"), "no warning: "+checked.String())
	})
	must(policies.Patch(ctx, ns, types.MergePatchType, []byte(`{"spec":{"validations":[{"expression":"true"}]}}`), metav1.PatchOptions{}))(t)
	must(shared.admin.CoreV1().Pods(ns).Create(ctx, newPod("app"), metav1.CreateOptions{}))(t)
}

func TestMutatingPolicyAddsAContainer(t *testing.T) {
	ns := newNamespace(t)
	create(t, ns, `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: $NS}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration: {expression: 'Object{spec: Object.spec{containers: [Object.spec.containers{name: "sidecar", image: "sidecar:1"}]}}'}
  - patchType: JSONPatch
    jsonPatch: {expression: '[JSONPatch{op: "add", path: "/metadata/labels", value: {"patched": "yes"}}]'}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: $NS}
spec: {policyName: $NS, matchResources: {`+inNamespace+`}}`)
	pod := must(shared.admin.CoreV1().Pods(ns).Create(t.Context(), newPod("app"), metav1.CreateOptions{}))(t)
	mounted := slices.DeleteFunc(pod.Spec.Containers, func(c corev1.Container) bool { return len(c.VolumeMounts) != 1 })
	if len(mounted) != 2 || pod.Labels["patched"] != "yes" {
		t.Errorf("got the labels %v, and a token in %+v", pod.Labels, mounted)
	}
}
