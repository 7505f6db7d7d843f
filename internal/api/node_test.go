package api

import (
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// failure drops the result of a call.
func failure[T any](_ T, err error) error { return err }

func TestNodeReachesOnlyWhatItsPodsUse(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	node := kubernetes.NewForConfigOrDie(shared.certified(shared.config.CA, "system:node:"+ns, "system:nodes"))
	core, get := node.CoreV1(), metav1.GetOptions{}
	create(t, ns, `
{apiVersion: v1, kind: Node, metadata: {name: other-$NS}}
---
{apiVersion: v1, kind: Secret, metadata: {name: mine, namespace: $NS}}
---
{apiVersion: v1, kind: Secret, metadata: {name: theirs, namespace: $NS}}
---
{apiVersion: v1, kind: Secret, metadata: {name: disk, namespace: $NS}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk, namespace: $NS}, spec: {volumeName: disk-$NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk-$NS}, spec: {claimRef: {namespace: $NS, name: disk}, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
  csi: {driver: a, volumeHandle: a, nodePublishSecretRef: {namespace: $NS, name: disk}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: coveted, namespace: $NS}, spec: {volumeName: coveted-$NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: coveted-$NS}, spec: {claimRef: {namespace: $NS, name: theirs}, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
  csi: {driver: a, volumeHandle: b, nodePublishSecretRef: {namespace: $NS, name: theirs}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: disks, namespace: $NS}, spec: {nodeName: $NS, containers: [{name: a, image: a}],
  volumes: [{name: a, persistentVolumeClaim: {claimName: coveted}}, {name: b, persistentVolumeClaim: {claimName: disk}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: theirs, namespace: $NS}, spec: {nodeName: other-$NS, containers: [{name: a, image: a, envFrom: [{secretRef: {name: theirs}}]}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: mine, namespace: $NS}, spec: {nodeName: $NS, volumes: [{name: v, persistentVolumeClaim: {claimName: mine}}], containers: [{name: a, image: a, envFrom: [{secretRef: {name: mine}}]}]}}`)
	watchOne := func(name string) error {
		w, err := core.ConfigMaps(ns).Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		if err == nil {
			w.Stop()
		}
		return err
	}
	tokenFor := func(name string, audiences ...string) error {
		pod := must(shared.admin.CoreV1().Pods(ns).Get(ctx, name, get))(t)
		spec := authenticationv1.TokenRequestSpec{Audiences: audiences, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID}}
		return failure(core.ServiceAccounts(ns).CreateToken(ctx, "default", &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{}))
	}
	patchNode := func(name, patch string) error {
		return failure(core.Nodes().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	}
	report := func(name, patch string) error {
		return failure(core.Pods(ns).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status"))
	}
	lease := func(name string) error {
		return failure(node.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{ObjectMeta: named(name)}, metav1.CreateOptions{}))
	}
	mirror := func(change func(*corev1.PodSpec)) error {
		pod := newPod("mirror")
		pod.Annotations, pod.Spec.NodeName = map[string]string{corev1.MirrorPodAnnotationKey: "a"}, ns
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: ns, UID: "a", Controller: new(true)}}
		change(&pod.Spec)
		return failure(core.Pods(ns).Create(ctx, pod, metav1.CreateOptions{}))
	}
	for i, c := range []struct {
		err     error
		refusal string
	}{
		{failure(core.Secrets(ns).Get(ctx, "mine", get)), ""},
		{failure(core.Secrets(ns).Get(ctx, "disk", get)), ""},
		{failure(core.Secrets(ns).Get(ctx, "theirs", get)), "no relationship"},
		{failure(core.Secrets(ns).List(ctx, metav1.ListOptions{})), "forbidden"},
		{failure(core.PersistentVolumeClaims(ns).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=mine"})), ""},
		{failure(core.PersistentVolumeClaims(ns).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=theirs"})), "no relationship"},
		{failure(core.PersistentVolumeClaims(ns).List(ctx, metav1.ListOptions{})), "forbidden"},
		{watchOne("kube-root-ca.crt"), ""},
		{watchOne("other"), "no relationship"},
		{failure(core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + ns})), ""},
		{failure(core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!=" + ns})), "forbidden"},
		{failure(core.Pods(ns).Get(ctx, "theirs", get)), "forbidden"},
		{tokenFor("mine"), ""},
		{tokenFor("theirs"), "spec.nodeName set to itself"},
		{tokenFor("mine", "vault"), "cannot request the audience"},
		{failure(core.ServiceAccounts(ns).CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})), "bound to a pod"},
		{failure(core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: named(ns)}, metav1.CreateOptions{})), ""},
		{failure(core.Nodes().Get(ctx, "other-"+ns, get)), "forbidden"},
		{patchNode(ns, `{"metadata":{"labels":{"kubernetes.io/os":"linux","disk":"ssd"}}}`), ""},
		{patchNode(ns, `{"metadata":{"labels":{"node-restriction.kubernetes.io/trusted":""}}}`), "modify the label"},
		{patchNode(ns, `{"spec":{"taints":[{"key":"a","effect":"NoSchedule"}]}}`), "taints"},
		{patchNode("other-"+ns, `{"spec":{"unschedulable":true}}`), "not allowed to modify node"},
		{lease(ns), ""},
		{lease("other-" + ns), "its own lease"},
		{report("mine", `{"status":{"message":"a"}}`), ""},
		{report("mine", `{"metadata":{"labels":{"app":"db"}}}`), "labels"},
		{report("theirs", `{"status":{"message":"a"}}`), "spec.nodeName set to itself"},
		{core.Pods(ns).Delete(ctx, "theirs", metav1.DeleteOptions{}), "spec.nodeName set to itself"},
		{core.Pods(ns).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "theirs"}}), "spec.nodeName set to itself"},
		{failure(core.Pods(ns).Create(ctx, newPod("plain"), metav1.CreateOptions{})), "only create mirror pods"},
		{mirror(func(spec *corev1.PodSpec) { spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "theirs"}} }), "reference secrets"},
		{mirror(func(*corev1.PodSpec) {}), ""},
		{core.Pods(ns).Delete(ctx, "mine", *metav1.NewDeleteOptions(0)), ""},
	} {
		if (c.err == nil) != (c.refusal == "") || c.err != nil && !strings.Contains(c.err.Error(), c.refusal) {
			t.Errorf("step %d: got %v, want %q", i, c.err, c.refusal)
		}
	}
	eventually(t, func() error {
		return holds(failure(core.Secrets(ns).Get(ctx, "mine", get)) != nil, "the node still reads the Secret of a deleted pod")
	})
}
