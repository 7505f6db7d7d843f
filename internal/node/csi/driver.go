package csi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/plugins"
	"cluster.local/proa/internal/semantic"
	"cluster.local/proa/internal/storage"
)

const (
	// idsAnnotation is where older attachers read a node's IDs, by driver.
	idsAnnotation = "csi.volume.kubernetes.io/nodeid"
	// comeBack is how long the drivers of an earlier agent have to register again.
	comeBack = time.Minute
)

type driver struct {
	spec.NodeClient
	name string
	can  map[spec.NodeServiceCapability_RPC_Type]bool
}

// failed names the call in a driver's error.
func (d *driver) failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s of the CSI driver %s: %s: %s", call, d.name, status.Code(err), status.Convert(err).Message())
}

func (m *Manager) driver(name string) (*driver, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if all := m.drivers[name]; len(all) > 0 {
		return all[len(all)-1], nil
	}
	return nil, fmt.Errorf("the CSI driver %s is not registered on node %s; install it, or look at its pod there", name, m.NodeName)
}

// Register is the handler of CSI plugins.
func (m *Manager) Register(ctx context.Context, plugin plugins.Plugin) (gone func(), err error) {
	if !slices.ContainsFunc(plugin.Versions, func(v string) bool { return strings.HasPrefix(strings.TrimPrefix(v, "v")+".", "1.") }) {
		return nil, fmt.Errorf("the node speaks version 1 of CSI, and %s only %v", plugin.Name, plugin.Versions)
	} else if plugin.Name == storage.NodeDisk {
		return nil, fmt.Errorf("%s is the name of the built-in driver", plugin.Name)
	}
	d := &driver{NodeClient: spec.NewNodeClient(plugin.Conn), name: plugin.Name, can: map[spec.NodeServiceCapability_RPC_Type]bool{}}
	info, err := d.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, d.failed("NodeGetInfo", err)
	} else if info.NodeId == "" {
		return nil, fmt.Errorf("the CSI driver %s gives the node no ID", d.name)
	}
	capabilities, err := d.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		return nil, d.failed("NodeGetCapabilities", err)
	}
	for _, c := range capabilities.Capabilities {
		d.can[c.GetRpc().GetType()] = true
	}
	m.announcing.Lock()
	defer m.announcing.Unlock()
	if err := m.announce(ctx, d.name, info); err != nil {
		return nil, fmt.Errorf("tell the API of the CSI driver %s: %w", d.name, err)
	}
	m.mu.Lock()
	m.drivers[d.name] = append(m.drivers[d.name], d)
	m.mu.Unlock()
	m.Arrived()
	return func() {
		m.mu.Lock()
		m.drivers[d.name] = slices.DeleteFunc(m.drivers[d.name], func(other *driver) bool { return other == d })
		m.mu.Unlock()
		m.withdraw(context.Background(), d.name)
	}, nil
}

// ForgetAbsent withdraws the drivers that went while no agent ran. It returns at once if the node has had none.
func (m *Manager) ForgetAbsent(ctx context.Context, node *corev1.Node) {
	if earlier := idsOf(node); len(earlier) > 0 && await.Pause(ctx, comeBack) {
		for name := range earlier {
			m.withdraw(ctx, name)
		}
	}
}

// withdraw takes a driver out of the API, unless it is registered. If that fails, the next agent does it.
func (m *Manager) withdraw(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	m.announcing.Lock()
	defer m.announcing.Unlock()
	if _, absent := m.driver(name); absent != nil {
		_ = m.announce(ctx, name, nil)
	}
}

func idsOf(node *corev1.Node) map[string]string {
	ids := map[string]string{}
	if json.Unmarshal([]byte(node.Annotations[idsAnnotation]), &ids) != nil || ids == nil {
		return map[string]string{}
	}
	return ids
}

// announce enters a driver in the Node and the CSINode, or takes it out if info is nil.
func (m *Manager) announce(ctx context.Context, name string, info *spec.NodeGetInfoResponse) error {
	return retry.OnError(retry.DefaultBackoff, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }, func() error {
		node, err := m.Client.CoreV1().Nodes().Get(ctx, m.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if info == nil { // The Node's entry goes last, since ForgetAbsent goes by it.
			if err := m.storeCSINode(ctx, node, name, nil); err != nil {
				return err
			}
		}
		updated, err := withDriver(node, name, info)
		if err == nil && !semantic.Equal(node, updated) {
			_, err = m.Client.CoreV1().Nodes().Update(ctx, updated, metav1.UpdateOptions{})
		}
		if err != nil || info == nil {
			return err
		}
		return m.storeCSINode(ctx, node, name, info)
	})
}

func withDriver(node *corev1.Node, name string, info *spec.NodeGetInfoResponse) (*corev1.Node, error) {
	node, topology := node.DeepCopy(), info.GetAccessibleTopology().GetSegments()
	if labels.Conflicts(node.Labels, topology) {
		return nil, fmt.Errorf("its topology %v contradicts the node's labels", topology)
	}
	node.Labels = labels.Merge(node.Labels, topology)
	ids := idsOf(node)
	if ids[name] = info.GetNodeId(); info == nil {
		delete(ids, name)
	}
	text, err := json.Marshal(ids)
	if metav1.SetMetaDataAnnotation(&node.ObjectMeta, idsAnnotation, string(text)); len(ids) == 0 {
		delete(node.Annotations, idsAnnotation)
	}
	return node, err
}

func (m *Manager) storeCSINode(ctx context.Context, node *corev1.Node, name string, info *spec.NodeGetInfoResponse) error {
	objects := m.Client.StorageV1().CSINodes()
	stored, err := objects.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = objects.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	var entry *storagev1.CSINodeDriver
	if info != nil {
		entry = &storagev1.CSINodeDriver{Name: name, NodeID: info.NodeId, TopologyKeys: slices.Sorted(maps.Keys(info.GetAccessibleTopology().GetSegments()))}
		if info.MaxVolumesPerNode > 0 {
			entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(info.MaxVolumesPerNode, math.MaxInt32)))}
		}
	}
	stored.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	named := func(d storagev1.CSINodeDriver) bool { return d.Name == name }
	if i := slices.IndexFunc(stored.Spec.Drivers, named); i >= 0 && !semantic.Equal(&stored.Spec.Drivers[i], entry) {
		stored.Spec.Drivers = slices.Delete(stored.Spec.Drivers, i, i+1) // An entry can be replaced, but not changed.
		if stored, err = objects.Update(ctx, stored, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if entry != nil && !slices.ContainsFunc(stored.Spec.Drivers, named) {
		stored.Spec.Drivers = append(stored.Spec.Drivers, *entry)
	}
	_, err = objects.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}
