package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

// apiPatience bounds each request, since an API that is away may not say so.
const apiPatience = 10 * time.Second

// describeMachine learns what does not change about it.
func (a *Agent) describeMachine() (err error) {
	s := &a.described
	s.DaemonEndpoints.KubeletEndpoint.Port, s.NodeInfo = int32(a.cfg.Port), describeSystem(a.cfg.Version)
	if s.Capacity, err = measureCapacity(a.cfg); err != nil {
		return fmt.Errorf("measure the machine: %w", err)
	}
	s.Allocatable, err = allocatable(s.Capacity, a.cfg.Reserved, eviction.Reserved(a.cfg.Thresholds, s.Capacity))
	return err
}

var pressureWords = []struct {
	kind         corev1.NodeConditionType
	under, clear objection
}{
	{corev1.NodeMemoryPressure, objection{"KubeletHasInsufficientMemory", "the node is short of memory"}, objection{"KubeletHasSufficientMemory", "the node has enough memory"}},
	{corev1.NodeDiskPressure, objection{"KubeletHasDiskPressure", "the node is short of disk"}, objection{"KubeletHasNoDiskPressure", "the node has enough disk"}},
	{corev1.NodePIDPressure, objection{"KubeletHasInsufficientPID", "the node is short of process IDs"}, objection{"KubeletHasSufficientPID", "the node has enough process IDs"}},
}

// renderStatus returns the node's status as it should read, with what others
// have added to the stored one: conditions, and resources that they advertise.
func (a *Agent) renderStatus(ctx context.Context, stored *corev1.Node) corev1.NodeStatus {
	node := corev1.Node{Status: *a.described.DeepCopy()}
	s := &node.Status
	for name, amount := range stored.Status.Capacity {
		if isExtended(name) {
			s.Capacity[name], s.Allocatable[name] = amount, amount
		}
	}
	devices, healthy := a.devices.Resources()
	maps.Copy(s.Capacity, devices)
	maps.Copy(s.Allocatable, healthy)
	s.Addresses = a.addresses(stored)
	s.VolumesInUse, s.VolumesAttached = a.volumes.CSI.InUse(), stored.Status.VolumesAttached
	s.Conditions = append(s.Conditions, stored.Status.Conditions...)
	pressures := a.pressure.Pressures()
	for _, words := range pressureWords {
		if slices.Contains(pressures, words.kind) {
			setNodeCondition(&node, words.kind, true, words.under)
		} else {
			setNodeCondition(&node, words.kind, false, words.clear)
		}
	}
	version := a.main.version.Load()
	s.NodeInfo.ContainerRuntimeVersion = version.RuntimeName + "://" + version.RuntimeVersion
	health, err := a.main.health(ctx)
	if err != nil {
		setNodeCondition(&node, corev1.NodeReady, false, objection{"KubeletNotReady", err.Error()})
	} else {
		setNodeCondition(&node, corev1.NodeReady, true, objection{"KubeletReady", "proa is running pods"})
	}
	s.Features = &corev1.NodeFeatures{SupplementalGroupsPolicy: ptr.To(health.GetFeatures().GetSupplementalGroupsPolicy())}
	for _, h := range health.GetRuntimeHandlers() {
		s.RuntimeHandlers = append(s.RuntimeHandlers, corev1.NodeRuntimeHandler{Name: h.Name, Features: &corev1.NodeRuntimeHandlerFeatures{
			RecursiveReadOnlyMounts: ptr.To(h.GetFeatures().GetRecursiveReadOnlyMounts()), UserNamespaces: ptr.To(h.GetFeatures().GetUserNamespaces()),
		}})
	}
	slices.SortFunc(s.RuntimeHandlers, func(a, b corev1.NodeRuntimeHandler) int { return cmp.Compare(a.Name, b.Name) })
	return *s
}

func setNodeCondition(node *corev1.Node, kind corev1.NodeConditionType, holds bool, why objection) {
	c := podstate.NodeCondition(node, kind)
	if c == nil {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind})
		c = &node.Status.Conditions[len(node.Status.Conditions)-1]
	}
	if c.Status != truth(holds) {
		now := stamp(time.Now())
		c.Status, c.LastTransitionTime, c.LastHeartbeatTime = truth(holds), now, now
	}
	c.Reason, c.Message = why.reason, why.message
}

func truth(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

// keepRegistered stores the Node, and then keeps its status and its lease up to
// date until ctx ends. It fails only if the API will never take the node.
func (a *Agent) keepRegistered(ctx context.Context) error {
	node, err := a.register(ctx)
	for ; err != nil; node, err = a.register(ctx) {
		if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || ctx.Err() != nil {
			return fmt.Errorf("register node %s: %w", a.cfg.NodeName, err)
		}
		a.log.Warn("node not registered", "error", err)
		await.Pause(ctx, retryPass)
	}
	close(a.ready)
	a.running.Go(func() { a.renewLease(ctx, node) })
	a.running.Go(func() { a.keepMirrors(ctx, node) })
	a.running.Go(func() { a.volumes.CSI.ForgetAbsent(ctx, node) })
	changed := func(obj any) {
		if obj.(*corev1.Node).Name == a.cfg.NodeName {
			signal(a.nodeChanged)
			a.volumes.CSI.NodeChanged()
		}
	}
	if _, err := a.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, after any) { changed(after) }}); err != nil {
		return err
	}
	for {
		select {
		case <-a.nodeChanged:
		case <-ctx.Done():
			return nil
		}
		if known := a.storedNode(); known == nil || semantic.Equal(known.Status, a.renderStatus(ctx, known)) {
			continue
		}
		if _, err := a.updateNode(ctx, nil); err != nil && ctx.Err() == nil {
			a.log.Warn("node status not stored", "error", err) // the lease's next renewal brings another try
		}
	}
}

// storedNode returns the Node as last heard of, or nil.
func (a *Agent) storedNode() *corev1.Node {
	obj, _, _ := a.nodes.GetStore().GetByKey(a.cfg.NodeName) // a cache does not fail
	node, _ := obj.(*corev1.Node)
	return node
}

// register creates the Node, or updates the one there.
func (a *Agent) register(ctx context.Context) (*corev1.Node, error) {
	want := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: a.cfg.NodeName, Annotations: a.cloudAnnotations(), Labels: labels.Merge(labels.Set{
			corev1.LabelHostname: a.cfg.NodeName, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		}, a.cfg.Labels)},
		Spec: corev1.NodeSpec{Taints: a.cfg.FirstTaints(), ProviderID: a.cfg.ProviderID},
	}
	for _, cidr := range a.cfg.PodCIDRs {
		want.Spec.PodCIDR, want.Spec.PodCIDRs = a.cfg.PodCIDRs[0].String(), append(want.Spec.PodCIDRs, cidr.String())
	}
	want.Status = a.renderStatus(ctx, want)
	creating, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	if node, err := a.client.CoreV1().Nodes().Create(creating, want, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return node, err
	}
	if err := a.introduce(creating, want); err != nil {
		return nil, err
	}
	return a.updateNode(ctx, want.Labels)
}

func (a *Agent) updateNode(ctx context.Context, more labels.Set) (node *corev1.Node, err error) {
	a.reporting.Lock()
	defer a.reporting.Unlock()
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	nodes := a.client.CoreV1().Nodes()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if node, err = nodes.Get(ctx, a.cfg.NodeName, metav1.GetOptions{}); err != nil {
			return err
		}
		node.Labels, node.Status = labels.Merge(node.Labels, more), a.renderStatus(ctx, node)
		if ctx.Err() != nil { // the runtime may only seem to be down
			return ctx.Err()
		}
		node, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
	return node, err
}
