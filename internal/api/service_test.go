package api

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func newService(name, clusterIP string, serviceType corev1.ServiceType) *corev1.Service {
	return &corev1.Service{ObjectMeta: named(name), Spec: corev1.ServiceSpec{Type: serviceType, ClusterIP: clusterIP, Ports: []corev1.ServicePort{{Port: 80}}}}
}

func TestServiceKeepsAndReleasesWhatItWasGiven(t *testing.T) {
	ctx, services := t.Context(), shared.admin.CoreV1().Services(newNamespace(t))
	given := must(services.Create(ctx, newService("a", "", corev1.ServiceTypeNodePort), metav1.CreateOptions{}))(t).Spec
	rival := newService("b", given.ClusterIP, corev1.ServiceTypeNodePort)
	rival.Spec.Ports[0].NodePort = given.Ports[0].NodePort
	_, err := services.Create(ctx, rival, metav1.CreateOptions{})
	refused(t, err, "provided IP is already allocated")
	refused(t, err, "provided port is already allocated")

	replaced := must(services.Update(ctx, newService("a", "", corev1.ServiceTypeNodePort), metav1.UpdateOptions{}))(t).Spec
	if replaced.ClusterIP != given.ClusterIP || replaced.Ports[0].NodePort != given.Ports[0].NodePort {
		t.Errorf("a replace turned %+v into %+v", given, replaced)
	}
	_, err = services.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec":{"clusterIP":"10.96.0.99"}}`), metav1.PatchOptions{})
	refused(t, err, "may not change once set")

	must(services.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec":{"type":"ExternalName","externalName":"example.com"}}`), metav1.PatchOptions{}))(t)
	must(services.Create(ctx, rival, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
	must(services.Create(ctx, rival, metav1.CreateOptions{}))(t)
	succeed(t, services.Delete(ctx, "b", metav1.DeleteOptions{}))
	must(services.Create(ctx, rival, metav1.CreateOptions{}))(t)
}

func TestRacingUpdatesCannotShareAPort(t *testing.T) {
	ctx, services := t.Context(), shared.admin.CoreV1().Services(newNamespace(t))
	errs := make([]error, 12)
	for i := range errs {
		must(services.Create(ctx, newService(fmt.Sprint("s", i), "", ""), metav1.CreateOptions{}))(t)
	}
	var racers sync.WaitGroup
	for i := range errs {
		racers.Go(func() {
			patch := `{"spec":{"type":"NodePort","ports":[{"port":80,"nodePort":30001}]}}`
			_, errs[i] = services.Patch(ctx, fmt.Sprint("s", i), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		})
	}
	racers.Wait()
	for i := range errs {
		succeed(t, services.Delete(ctx, fmt.Sprint("s", i), metav1.DeleteOptions{}))
	}
	if winners := len(slices.DeleteFunc(errs, func(err error) bool { return err != nil })); winners != 1 {
		t.Errorf("%d Services got the port", winners)
	}
}

func TestRestartKeepsObjectsClaimsAndTokens(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	first := must(startServer(dir))(t)
	used, grown := first.UsedResources()
	if slices.Contains(used, schema.GroupResource{Resource: "serviceaccounts"}) {
		t.Errorf("a new cluster uses %v", used)
	}
	core := first.admin.CoreV1()
	service := must(core.Services("default").Create(ctx, newService("kept", "", ""), metav1.CreateOptions{}))(t)
	must(core.ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: named("robot")}, metav1.CreateOptions{}))(t)
	<-grown
	token := must(core.ServiceAccounts("default").CreateToken(ctx, "robot", &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token
	succeed(t, first.admin.RbacV1().ClusterRoles().Delete(ctx, "system:discovery", metav1.DeleteOptions{}))
	first.stop()

	second := must(startServer(dir))(t)
	defer second.stop()
	if used, _ = second.UsedResources(); !slices.Contains(used, schema.GroupResource{Resource: "serviceaccounts"}) {
		t.Errorf("the restarted cluster uses only %v", used)
	}
	for _, taken := range []string{service.Spec.ClusterIP, "10.96.0.1"} {
		_, err := second.admin.CoreV1().Services("default").Create(ctx, newService("rival", taken, ""), metav1.CreateOptions{})
		refused(t, err, "already allocated")
	}
	robot := second.anonymous()
	robot.BearerToken = token
	if got := statusOf(t, robot, "/apis/seeded.example.com/v1"); got != 200 {
		t.Errorf("discovery with the old token got %d", got)
	}
}

func TestServiceCIDRTakesAConditionWithNoReason(t *testing.T) {
	patch := `{"status":{"conditions":[{"type":"Ready","status":"True","reason":"","message":"ready","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`
	dryRun := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	patched := must(shared.admin.NetworkingV1().ServiceCIDRs().Patch(t.Context(), "kubernetes", types.MergePatchType, []byte(patch), dryRun, "status"))(t)
	if got := patched.Status.Conditions; len(got) != 1 || got[0].Message != "ready" {
		t.Errorf("the conditions are %+v", got)
	}
}
