package deviceclaim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/informers"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/podstate"
)

const gpu = "example.com/gpu"

var nodes = []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "b"}}}

// firstFit drives the supplier as the scheduler does.
func firstFit(shared informers.SharedInformerFactory) (loop.Controller, error) {
	s, pods := NewSupplier(shared), shared.Core().V1().Pods()
	all := func() []loop.Key { return []loop.Key{{Name: "pods"}} }
	watches, err := s.Watches(all)
	return loop.Controller{
		Watches: append(watches, loop.OnAny[*corev1.Pod](pods.Informer(), all)),
		Plan: func(ctx context.Context, pass loop.Pass) (actions []loop.Action, err error) {
			queue, err := pods.Lister().List(labels.Everything())
			slices.SortFunc(queue, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
			stock := s.Open(ctx, pass.Now)
			for _, pod := range queue {
				order := stock.Order(pod)
				if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || order == nil {
					continue
				}
				if i := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return order.Refusal(node) == "" }); i < 0 {
					actions = append(actions, order.Unplaced()...)
				} else if steps, ready := order.Take(nodes[i]); ready && len(steps) == 0 {
					actions = append(actions, loop.Bind(pod, nodes[i].Name))
				} else {
					actions = append(actions, steps...)
				}
			}
			return actions, err
		},
	}, err
}

// Twelve short pods take turns on four devices, through lagging caches, crashes and deletions.
func TestNoDeviceIsGivenTwiceAndAllComeBack(t *testing.T) {
	var world *looptest.World
	release := func(shared informers.SharedInformerFactory) (loop.Controller, error) {
		return Release(shared, func(_ context.Context, _, name string) (*corev1.Pod, error) {
			if pod := looptest.Get(world, &corev1.Pod{ObjectMeta: looptest.Meta(name)}); pod != nil {
				return pod, nil
			}
			return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
		}), nil
	}
	forPods := func(shared informers.SharedInformerFactory) (loop.Controller, error) { return ForPods(shared), nil }
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		world, w.Scheduled = w, true
		w.OnWrite = func(_, _ loop.Object) { checkHolders(t, w) }
		populate(w)
		w.Churn(300)
		w.Settle(time.Minute)
		for _, pod := range looptest.List[*corev1.Pod](w) {
			if !podstate.Finished(pod) {
				t.Errorf("pod %s never ran", pod.Name)
			}
		}
		claims := looptest.List[*claim](w)
		if len(claims) != 1 || claims[0].Status.Allocation != nil || protected(claims[0]) {
			t.Errorf("want only the shared claim, and that free; have %v", claims)
		}
	}, firstFit, release, forPods)
}

func populate(w *looptest.World) {
	w.Create(&resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: new(gpu)}})
	for _, node := range nodes {
		w.Create(&resourcev1.ResourceSlice{ObjectMeta: node.ObjectMeta, Spec: resourcev1.ResourceSliceSpec{
			Driver: "example.com", NodeName: &node.Name, Pool: resourcev1.ResourcePool{Name: node.Name, ResourceSliceCount: 1},
			Devices: []resourcev1.Device{{Name: "0"}, {Name: "1"}},
		}})
	}
	one := resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{
		Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu", AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1},
	}}}}
	w.Create(&claim{ObjectMeta: looptest.Meta("shared"), Spec: one})
	w.Create(&resourcev1.ResourceClaimTemplate{ObjectMeta: looptest.Meta("own"), Spec: resourcev1.ResourceClaimTemplateSpec{Spec: one}})
	own, shared := corev1.PodResourceClaim{Name: "own", ResourceClaimTemplateName: new("own")}, corev1.PodResourceClaim{Name: "shared", ResourceClaimName: new("shared")}
	for i := range 12 {
		pod := looptest.Pod(fmt.Sprint("p", i), &metav1.OwnerReference{}, "pending", "orphan")
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		if pod.Spec.ResourceClaims = [][]corev1.PodResourceClaim{{own}, {shared}, {own, shared}, nil}[w.Rand.IntN(4)]; !HasClaims(pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{gpu: resource.MustParse("2")}
		}
		w.Create(pod)
	}
}

func checkHolders(t *testing.T, w *looptest.World) {
	holders := map[device]string{}
	for _, c := range looptest.List[*claim](w) {
		for i := 0; c.Status.Allocation != nil && i < len(c.Status.Allocation.Devices.Results); i++ {
			result := c.Status.Allocation.Devices.Results[i]
			d := device{result.Driver, result.Pool, result.Device}
			if holders[d] != "" {
				t.Fatalf("%v belongs to both %s and %s", d, holders[d], c.Name)
			}
			holders[d] = c.Name
		}
	}
	for _, pod := range looptest.List[*corev1.Pod](w) {
		if pod.Spec.NodeName == "" || podstate.Finished(pod) {
			continue
		}
		for name := range resourceclaim.PodClaims(pod) {
			c := looptest.Get(w, &claim{ObjectMeta: looptest.Meta(name)})
			if c == nil || !reservedFor(c, pod) || c.Status.Allocation.Devices.Results[0].Pool != pod.Spec.NodeName {
				t.Fatalf("pod %s is on %s without its claim %s: %v", pod.Name, pod.Spec.NodeName, name, c)
			}
		}
	}
}

func TestAPodTakesOnlyItsPeakOfAnExtendedResource(t *testing.T) {
	for containers, want := range map[string]string{
		"main=2":                          "[{2 [main]}]",
		"a=1 b=2":                         "[{1 [a]} {2 [b]}]",
		"init=1 main=2":                   "[{1 [init main]} {1 [main]}]",
		"init=3 a=1 none=0 b=1":           "[{1 [init a]} {1 [init b]} {1 [init]}]",
		"init=1 sidecar=1 init2=1 main=1": "[{1 [init sidecar]} {1 [init2 main]}]",
	} {
		pod := &corev1.Pod{}
		for word := range strings.FieldsSeq(containers) {
			name, count, _ := strings.Cut(word, "=")
			c := corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{gpu: resource.MustParse(count)}}}
			if name == "sidecar" {
				c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			}
			if name == "sidecar" || strings.HasPrefix(name, "init") {
				pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
			} else {
				pod.Spec.Containers = append(pod.Spec.Containers, c)
			}
		}
		if got := fmt.Sprint(lots(pod, gpu)); got != want {
			t.Errorf("%s: got %s, want %s", containers, got, want)
		}
	}
}

func TestLongNamesGiveDistinctValidClaims(t *testing.T) {
	for length := 40; length < 70; length++ {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a", length) + ".b", UID: "uid"}}
		a, b := nameFor(pod, "gpu"), nameFor(pod, extendedPurpose)
		if problems := slices.Concat(validation.IsDNS1123Subdomain(a), validation.IsDNS1123Subdomain(b)); a == b || len(problems) > 0 {
			t.Errorf("%q and %q: %v", a, b, problems)
		}
	}
}

func TestTheLongestTolerationDecidesTheEviction(t *testing.T) {
	lasting := func(key string, seconds *int64) resourcev1.DeviceToleration {
		return resourcev1.DeviceToleration{Key: key, Operator: resourcev1.DeviceTolerationOpExists, TolerationSeconds: seconds}
	}
	for _, test := range []struct {
		tolerations []resourcev1.DeviceToleration
		want        string
	}{
		{nil, "0s true"},
		{[]resourcev1.DeviceToleration{lasting("other", nil)}, "0s true"},
		{[]resourcev1.DeviceToleration{lasting("worn", new(int64(-5)))}, "0s true"},
		{[]resourcev1.DeviceToleration{lasting("worn", new(int64(60))), lasting("", new(int64(5)))}, "1m0s true"},
		{[]resourcev1.DeviceToleration{lasting("worn", new(int64(1<<62)))}, "876000h0m0s true"},
		{[]resourcev1.DeviceToleration{lasting("worn", new(int64(60))), lasting("", nil)}, "0s false"},
	} {
		if got := fmt.Sprint(tolerance(test.tolerations, resourcev1.DeviceTaint{Key: "worn"})); got != test.want {
			t.Errorf("%v: got %s, want %s", test.tolerations, got, test.want)
		}
	}
}

func TestADeviceThatDoesNotAttachIsGivenUp(t *testing.T) {
	for _, test := range []struct {
		condition string
		age       time.Duration
		want      string
	}{{"", time.Minute, "[Wake] false"}, {"Attached", time.Hour, "[] true"}, {"Lost", time.Minute, "[Update] false"}, {"", bindingLimit, "[Update] false"}} {
		c := &claim{Status: resourcev1.ResourceClaimStatus{
			Allocation: &resourcev1.AllocationResult{AllocationTimestamp: new(looptest.Ago(test.age)), Devices: resourcev1.DeviceAllocationResult{
				Results: []resourcev1.DeviceRequestAllocationResult{{BindingConditions: []string{"Attached"}, BindingFailureConditions: []string{"Lost"}}},
			}},
			Devices: []resourcev1.AllocatedDeviceStatus{{Conditions: []metav1.Condition{{Type: test.condition, Status: metav1.ConditionTrue}}}},
		}}
		steps, bound := (&order{stock: &stock{now: looptest.Now, written: map[loop.Key]bool{}}}).awaitBinding(c)
		var verbs []loop.Verb
		for _, step := range steps {
			verbs = append(verbs, step.Verb)
		}
		if got := fmt.Sprint(verbs, bound); got != test.want {
			t.Errorf("%q after %s: got %s, want %s", test.condition, test.age, got, test.want)
		}
	}
}
