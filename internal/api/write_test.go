package api

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const webManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: "app:1", ports: [{containerPort: 53}]}]
`

func apply(t testing.TB, ns, manager, manifest string) (*appsv1.Deployment, error) {
	options := metav1.PatchOptions{FieldManager: manager, FieldValidation: metav1.FieldValidationStrict}
	return shared.admin.AppsV1().Deployments(ns).Patch(t.Context(), "web", types.ApplyPatchType, []byte(manifest), options)
}

func TestApplyMergesByListKeys(t *testing.T) {
	ns := newNamespace(t)
	must(apply(t, ns, "one", webManifest))(t)
	merged := must(apply(t, ns, "two", strings.Replace(webManifest, "containerPort: 53", "containerPort: 53, protocol: UDP", 1)))(t)
	if ports := merged.Spec.Template.Spec.Containers[0].Ports; len(ports) != 2 || merged.Generation != 2 {
		t.Errorf("generation %d has the ports %v, want generation 2 with TCP and UDP", merged.Generation, ports)
	}
	_, err := apply(t, ns, "two", strings.Replace(webManifest, "app:1", "app:2", 1))
	refused(t, err, `conflict with "one"`)
	_, err = apply(t, ns, "one", webManifest+"  replica: 3\n")
	refused(t, err, "replica")
}

func TestWritingTheSameAgainChangesNothing(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	client := shared.admin.AppsV1().Deployments(ns)
	// An old timestamp shows whether a write that changes nothing renews it.
	d := must(apply(t, ns, "one", webManifest))(t)
	d.ManagedFields[0].Time = new(metav1.Unix(1e9, 0))
	d = must(client.Update(ctx, d, metav1.UpdateOptions{}))(t)
	for name, again := range map[string]*appsv1.Deployment{
		"apply":  must(apply(t, ns, "one", webManifest))(t),
		"update": must(client.Update(ctx, d, metav1.UpdateOptions{}))(t),
		"patch":  must(client.Patch(ctx, "web", types.StrategicMergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{}))(t),
	} {
		if again.ResourceVersion != d.ResourceVersion {
			t.Errorf("%s wrote a new version", name)
		}
	}
}

func TestEveryKindOfPatch(t *testing.T) {
	ns := newNamespace(t)
	must(apply(t, ns, "one", webManifest))(t)
	for _, c := range []struct {
		kind  types.PatchType
		patch string
		want  []string
	}{
		{types.StrategicMergePatchType, `{"spec":{"template":{"spec":{"containers":[{"name":"b","image":"b"}]}}}}`, []string{"b", "app"}},
		{types.MergePatchType, `{"spec":{"template":{"spec":{"containers":[{"name":"b","image":"b"}]}}}}`, []string{"b"}},
		{types.JSONPatchType, `[{"op":"replace","path":"/spec/template/spec/containers/0/name","value":"c"}]`, []string{"c"}},
	} {
		// A dry run leaves the original for the next case.
		d := must(shared.admin.AppsV1().Deployments(ns).Patch(t.Context(), "web", c.kind, []byte(c.patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}))(t)
		var got []string
		for _, container := range d.Spec.Template.Spec.Containers {
			got = append(got, container.Name)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the containers %v, want %v", c.kind, got, c.want)
		}
	}
}

func TestStatusAndScaleTouchOnlyTheirPart(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	client := shared.admin.AppsV1().Deployments(ns)
	d := must(apply(t, ns, "one", webManifest))(t)

	d.Spec.Replicas, d.Status.Replicas = new(int32(9)), 1
	d = must(client.UpdateStatus(ctx, d, metav1.UpdateOptions{}))(t)
	d.Status.Replicas = 7
	d = must(client.Update(ctx, d, metav1.UpdateOptions{}))(t)
	if *d.Spec.Replicas != 2 || d.Status.Replicas != 1 || d.Generation != 1 {
		t.Errorf("got %d wanted and %d observed in generation %d", *d.Spec.Replicas, d.Status.Replicas, d.Generation)
	}

	scale := must(client.GetScale(ctx, "web", metav1.GetOptions{}))(t)
	scale.Spec.Replicas = 5
	must(client.UpdateScale(ctx, "web", scale, metav1.UpdateOptions{FieldManager: "scaler"}))(t)
	if _, err := client.UpdateScale(ctx, "web", scale, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("a stale scale got %v", err)
	}
	if d = must(client.Get(ctx, "web", metav1.GetOptions{}))(t); *d.Spec.Replicas != 5 || d.Generation != 2 || scale.Status.Selector != "app=web" {
		t.Errorf("got %d replicas in generation %d, selected by %q", *d.Spec.Replicas, d.Generation, scale.Status.Selector)
	}
	_, err := apply(t, ns, "one", webManifest)
	refused(t, err, `conflict with "scaler"`)
}

func TestNamespaceGoesOnceFinalized(t *testing.T) {
	name, ctx, core := newNamespace(t), t.Context(), shared.admin.CoreV1()
	refused(t, core.Namespaces().Delete(ctx, "default", metav1.DeleteOptions{}), "may not be deleted")
	_, err := core.ConfigMaps("absent").Create(ctx, &corev1.ConfigMap{ObjectMeta: named("a")}, metav1.CreateOptions{})
	refused(t, err, `namespaces "absent" not found`)

	succeed(t, core.Namespaces().Delete(ctx, name, metav1.DeleteOptions{}))
	_, err = core.ConfigMaps(name).Create(ctx, &corev1.ConfigMap{ObjectMeta: named("a")}, metav1.CreateOptions{})
	if !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		t.Errorf("a create in a terminating namespace got %v", err)
	}
	ns := must(core.Namespaces().Get(ctx, name, metav1.GetOptions{}))(t)
	ns.Spec.Finalizers = nil
	ns = must(core.Namespaces().Update(ctx, ns, metav1.UpdateOptions{}))(t)
	if ns.Status.Phase != corev1.NamespaceTerminating || len(ns.Spec.Finalizers) != 1 || ns.Labels[corev1.LabelMetadataName] != name {
		t.Fatalf("got %+v", ns)
	}
	ns.Spec.Finalizers = nil
	must(core.Namespaces().Finalize(ctx, ns, metav1.UpdateOptions{}))(t)
	if _, err := core.Namespaces().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("after finalizing: %v", err)
	}
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func TestWarningsReachTheClient(t *testing.T) {
	var got warnings
	config := shared.adminConfig()
	config.WarningHandler = &got
	ctx, pods := t.Context(), kubernetes.NewForConfigOrDie(config).CoreV1().Pods(newNamespace(t))
	pod := newPod("warned")
	pod.Annotations = map[string]string{"warn": "careful"}
	pod = must(pods.Create(ctx, pod, metav1.CreateOptions{}))(t)
	pod = must(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))(t)
	must(pods.Update(ctx, pod, metav1.UpdateOptions{}))(t)
	if !slices.Equal(got, []string{"careful", "careful"}) {
		t.Errorf("got %q, want one warning for the create and one for the update", got)
	}
}

func TestOversizedObjectsAreRefused(t *testing.T) {
	maps := shared.admin.CoreV1().ConfigMaps(newNamespace(t))
	for size, words := range map[int]string{2 << 20: "Too long", 4 << 20: "too large"} {
		_, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("big"), Data: map[string]string{"x": strings.Repeat("x", size)}}, metav1.CreateOptions{})
		refused(t, err, words)
	}
}
