package agent

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/podstate"
)

// apiPatience bounds each request, since an API that is away may not say so.
const apiPatience = 10 * time.Second

// describeNode learns what does not change about this machine.
func (a *Agent) describeNode(ctx context.Context) (err error) {
	version, err := a.runtime.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return fmt.Errorf("ask the runtime for its version: %w", err)
	}
	a.runtimeName = version.RuntimeName
	s := &a.described
	s.DaemonEndpoints.KubeletEndpoint.Port, s.NodeInfo = int32(a.cfg.Port), describeSystem(a.cfg.Version)
	s.NodeInfo.ContainerRuntimeVersion = version.RuntimeName + "://" + version.RuntimeVersion
	if s.Capacity, err = measureCapacity(a.cfg); err != nil {
		return fmt.Errorf("measure the machine: %w", err)
	}
	s.Allocatable, err = allocatable(s.Capacity, a.cfg.Reserved)
	return err
}

// renderStatus returns the node's status as it should read, with what others
// have added to the stored one: conditions, and resources that they advertise.
func (a *Agent) renderStatus(stored *corev1.Node) corev1.NodeStatus {
	node := corev1.Node{Status: *a.described.DeepCopy()}
	s := &node.Status
	for name, amount := range stored.Status.Capacity {
		if strings.Contains(string(name), "/") {
			s.Capacity[name], s.Allocatable[name] = amount, amount
		}
	}
	for _, ip := range *a.ips.Load() {
		s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: a.cfg.NodeName})
	s.Conditions = append(s.Conditions, stored.Status.Conditions...)
	setNodeCondition(&node, corev1.NodeReady, true, objection{"KubeletReady", "proa is running pods"})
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
		pause(ctx, retryPass)
	}
	close(a.ready)
	a.running.Go(func() { a.renewLease(ctx, node) })
	changed := func(obj any) {
		if obj.(*corev1.Node).Name == a.cfg.NodeName {
			signal(a.nodeChanged)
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
		if known := a.storedNode(); known == nil || equality.Semantic.DeepEqual(known.Status, a.renderStatus(known)) {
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
		ObjectMeta: metav1.ObjectMeta{Name: a.cfg.NodeName, Labels: labels.Merge(labels.Set{
			corev1.LabelHostname: a.cfg.NodeName, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		}, a.cfg.Labels)},
		Spec: corev1.NodeSpec{Taints: a.cfg.Taints},
	}
	for _, cidr := range a.cfg.PodCIDRs {
		want.Spec.PodCIDR, want.Spec.PodCIDRs = a.cfg.PodCIDRs[0].String(), append(want.Spec.PodCIDRs, cidr.String())
	}
	want.Status = a.renderStatus(want)
	creating, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	if node, err := a.client.CoreV1().Nodes().Create(creating, want, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return node, err
	}
	return a.updateNode(ctx, want.Labels)
}

func (a *Agent) updateNode(ctx context.Context, more labels.Set) (node *corev1.Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	nodes := a.client.CoreV1().Nodes()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if node, err = nodes.Get(ctx, a.cfg.NodeName, metav1.GetOptions{}); err != nil {
			return err
		}
		node.Labels, node.Status = labels.Merge(node.Labels, more), a.renderStatus(node)
		node, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
	return node, err
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
