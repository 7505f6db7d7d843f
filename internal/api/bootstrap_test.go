package api

import (
	"fmt"
	"slices"
	"testing"
	"time"

	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/api/storageversion"
)

func TestDefaultPolicyIsRestoredAtStart(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s := ownServer(t, dir)
	policy := s.admin.RbacV1()
	must(policy.ClusterRoles().Patch(ctx, "system:discovery", types.MergePatchType, []byte(`{"rules":[]}`), metav1.PatchOptions{}))(t)
	must(policy.ClusterRoles().Patch(ctx, "system:basic-user", types.MergePatchType,
		[]byte(`{"rules":[],"metadata":{"annotations":{"`+rbacv1.AutoUpdateAnnotationKey+`":"false"}}}`), metav1.PatchOptions{}))(t)
	must(policy.ClusterRoleBindings().Patch(ctx, "system:node-proxier", types.MergePatchType, []byte(`{"subjects":[{"kind":"User","name":"alice"}]}`), metav1.PatchOptions{}))(t)
	s.stop()

	policy = ownServer(t, dir).admin.RbacV1()
	rules := func(role string) int {
		return len(must(policy.ClusterRoles().Get(ctx, role, metav1.GetOptions{}))(t).Rules)
	}
	if rules("system:discovery") == 0 || rules("system:basic-user") != 0 || rules("admin") <= rules("edit") || rules("edit") <= rules("view") {
		t.Error("a role was not restored, was restored against its annotation, or lacks its parts")
	}
	if got := must(policy.ClusterRoleBindings().Get(ctx, "system:node-proxier", metav1.GetOptions{}))(t).Subjects; len(got) != 2 {
		t.Errorf("the binding has the subjects %v", got)
	}
}

func TestAggregationCycleKeepsNoRuleAlive(t *testing.T) {
	ns, roles := newNamespace(t), shared.admin.RbacV1().ClusterRoles()
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS-%s, labels: {$NS: a}}, %s}"
	const selects = "aggregationRule: {clusterRoleSelectors: [{matchLabels: {$NS: a}}]}"
	create(t, ns, fmt.Sprintf(role+"\n---\n"+role+"\n---\n"+role, "a", selects, "b", selects, "leaf", "rules: [{verbs: [get], nonResourceURLs: [/a]}]"))
	has := func(want int) func() error {
		return func() error {
			got := must(roles.Get(t.Context(), ns+"-a", metav1.GetOptions{}))(t).Rules
			return holds(len(got) == want, fmt.Sprint("the rules are ", got))
		}
	}
	eventually(t, has(1))
	succeed(t, roles.Delete(t.Context(), ns+"-leaf", metav1.DeleteOptions{}))
	eventually(t, has(0))
}

func TestStorageVersionsAgreeOnceADeadServerIsGone(t *testing.T) {
	s, ctx := ownServer(t, t.TempDir()), t.Context()
	versions, leases := s.admin.InternalV1alpha1().StorageVersions(), s.admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	get := func(name string) *internalv1alpha1.StorageVersion {
		return must(versions.Get(ctx, name, metav1.GetOptions{}))(t)
	}
	for name, want := range map[string]string{"core.pods": "v1", "apps.deployments": "apps/v1", "autoscaling.horizontalpodautoscalers": "autoscaling/v2"} {
		status := get(name).Status
		must(leases.Get(ctx, status.StorageVersions[0].APIServerID, metav1.GetOptions{}))(t)
		if *status.CommonEncodingVersion != want {
			t.Errorf("%s: got %v", name, status)
		}
	}

	refused(t, failure(versions.Get(ctx, "events.k8s.io.events", metav1.GetOptions{})), "not found") // They are stored as core.events.

	peer := storageversion.Server{ID: "peer"}
	lease := must(leases.Create(ctx, peer.Lease(), metav1.CreateOptions{}))(t)
	publish := func(name string) {
		stored := get(name)
		peer.Publish(stored, []string{"v2"})
		must(versions.UpdateStatus(ctx, stored, metav1.UpdateOptions{}))(t)
	}
	publish("core.pods")
	if status := get("core.pods").Status; status.CommonEncodingVersion != nil || len(status.StorageVersions) != 2 {
		t.Errorf("while two servers disagree, got %v", status)
	}
	lease.Spec.RenewTime.Time = time.Now().Add(-2 * time.Hour)
	must(leases.Update(ctx, lease, metav1.UpdateOptions{}))(t)
	publish("core.nodes") // which brings the next check forward
	eventually(t, func() error {
		status := get("core.pods").Status
		left := slices.ContainsFunc(status.StorageVersions, func(e internalv1alpha1.ServerStorageVersion) bool { return e.APIServerID == peer.ID })
		return holds(!left && status.CommonEncodingVersion != nil, status.String())
	})
}
