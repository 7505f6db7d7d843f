package agent

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/podstate"
)

const (
	maxPods       = 110
	leaseDuration = 40 * time.Second
)

// describeNode returns the Node object for this machine.
func (a *Agent) describeNode(ctx context.Context) (*corev1.Node, error) {
	version, err := a.runtime.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask the runtime for its version: %w", err)
	}
	a.runtimeName = version.RuntimeName
	capacity, err := measureCapacity(a.cfg.RootDir)
	if err != nil {
		return nil, fmt.Errorf("measure the machine: %w", err)
	}
	now := metav1.Now()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: a.cfg.NodeName, Labels: map[string]string{
			corev1.LabelHostname: a.cfg.NodeName, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		}},
		Spec: corev1.NodeSpec{PodCIDR: a.cfg.PodCIDR.String(), PodCIDRs: []string{a.cfg.PodCIDR.String()}},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: a.cfg.NodeIP.String()}, {Type: corev1.NodeHostName, Address: a.cfg.NodeName},
			},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(a.cfg.StreamsPort)}},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "proa is running pods",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: readLine("/etc/machine-id", ""), BootID: readLine("/proc/sys/kernel/random/boot_id", ""),
				KernelVersion: readLine("/proc/sys/kernel/osrelease", ""), OSImage: readLine("/etc/os-release", "PRETTY_NAME="),
				OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH, KubeletVersion: a.cfg.Version,
				ContainerRuntimeVersion: version.RuntimeName + "://" + version.RuntimeVersion,
			},
		},
	}, nil
}

func measureCapacity(rootDir string) (corev1.ResourceList, error) {
	var memory unix.Sysinfo_t
	var disk unix.Statfs_t
	if err := os.MkdirAll(rootDir, 0o750); err != nil {
		return nil, err
	}
	if err := unix.Sysinfo(&memory); err != nil {
		return nil, err
	}
	if err := unix.Statfs(rootDir, &disk); err != nil {
		return nil, err
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(int64(memory.Totalram)*int64(memory.Unit), resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk.Blocks)*disk.Bsize, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(maxPods, resource.DecimalSI),
	}, nil
}

// readLine returns the rest of the first line with the prefix, or "" if the
// machine has no such thing.
func readLine(path, prefix string) string {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.Trim(rest, "\"\r\n")
		}
	}
	return ""
}

// keepRegistered stores the Node, and then renews its lease until ctx ends.
func (a *Agent) keepRegistered(ctx context.Context, want *corev1.Node) error {
	node, err := a.register(ctx, want)
	if err != nil {
		return fmt.Errorf("register node %s: %w", want.Name, err)
	}
	close(a.ready)
	leases := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		}},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: ptr.To(int32(leaseDuration.Seconds()))},
	}
	for {
		lease.Spec.RenewTime = ptr.To(metav1.NowMicro())
		var stored *coordinationv1.Lease
		if lease.ResourceVersion != "" {
			stored, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		} else if stored, err = leases.Create(ctx, lease, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			if stored, err = leases.Get(ctx, lease.Name, metav1.GetOptions{}); err == nil {
				lease.ResourceVersion = stored.ResourceVersion
				continue
			}
		}
		if lease.ResourceVersion = ""; err == nil {
			lease.ResourceVersion = stored.ResourceVersion
		} else if ctx.Err() == nil {
			a.log.Warn("node lease not renewed", "error", err)
		}
		select {
		case <-time.After(leaseDuration / 4):
		case <-ctx.Done():
			return nil
		}
		a.correctStatus(ctx, want)
	}
}

// correctStatus speaks up if the node has been given up for lost, or has been
// given a resource that is not yet allocatable.
func (a *Agent) correctStatus(ctx context.Context, want *corev1.Node) {
	node, err := a.nodes.Get(want.Name)
	if err != nil || podstate.NodeReady(node) && equality.Semantic.DeepEqual(node.Status.Capacity, node.Status.Allocatable) {
		return
	}
	if !podstate.NodeReady(node) {
		want.Status.Conditions[0].LastTransitionTime = metav1.Now()
	}
	if _, err := a.register(ctx, want); err != nil && ctx.Err() == nil {
		a.log.Warn("node status not stored", "error", err)
	}
}

// register creates the Node, or updates the one there, keeping what users added.
func (a *Agent) register(ctx context.Context, want *corev1.Node) (node *corev1.Node, err error) {
	nodes := a.client.CoreV1().Nodes()
	if node, err = nodes.Create(ctx, want, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return node, err
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if node, err = nodes.Get(ctx, want.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		status := want.Status.DeepCopy()
		for name, amount := range node.Status.Capacity {
			if strings.Contains(string(name), "/") { // an extended resource, which someone else advertises
				status.Capacity[name], status.Allocatable[name] = amount, amount
			}
		}
		node.Labels, node.Status = labels.Merge(node.Labels, want.Labels), *status
		node, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
	return node, err
}
