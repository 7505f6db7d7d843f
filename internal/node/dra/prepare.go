package dra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// Prepare has all of a pod's claims prepared. It comes before each sandbox.
func (m *Manager) Prepare(ctx context.Context, pod *corev1.Pod) error {
	for _, wanted := range pod.Spec.ResourceClaims {
		if _, _, err := resourceclaim.Name(pod, &wanted); err != nil {
			return err
		}
	}
	parts := map[string][]*holding{} // by driver
	for name, owned := range maps.Collect(resourceclaim.PodClaims(pod)) {
		claim, err := m.reserved(ctx, pod, name, owned)
		if err != nil {
			return fmt.Errorf("resource claim %s: %w", name, err)
		}
		for _, h := range partsOf(claim) {
			parts[h.Driver] = append(parts[h.Driver], h)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if err := m.prepare(ctx, m.driver(name), pod.UID, parts[name]); err != nil {
			return fmt.Errorf("prepare the devices of %s: %w", name, err)
		}
	}
	return nil
}

func (m *Manager) reserved(ctx context.Context, pod *corev1.Pod, name string, owned bool) (*resourcev1.ResourceClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	claim, err := m.cfg.Client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, err
	case owned && !metav1.IsControlledBy(claim, pod):
		return nil, errors.New("it was not made for this pod")
	case claim.Status.Allocation == nil:
		return nil, errors.New("it has no devices; only the scheduler allocates them, so select the node with nodeSelector and not with nodeName")
	case !resourceclaim.IsReservedForPod(pod, claim, false):
		return nil, errors.New("it is not reserved for this pod")
	}
	return claim, nil
}

func partsOf(claim *resourcev1.ResourceClaim) map[string]*holding {
	parts := map[string]*holding{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if parts[result.Driver] == nil {
			parts[result.Driver] = &holding{Driver: result.Driver, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		}
		h := parts[result.Driver]
		h.Shares = append(h.Shares, share{result.Pool, result.Device, result.ShareID == nil && !ptr.Deref(result.AdminAccess, false)})
	}
	return parts
}

func (m *Manager) prepare(ctx context.Context, d *driver, pod types.UID, parts []*holding) error {
	d.turn.Lock()
	defer d.turn.Unlock()
	if _, err := d.newest(); err != nil { // so that a pod whose driver never comes can still be deleted
		return err
	}
	due, err := m.hold(pod, parts)
	if err != nil || len(due) == 0 {
		return err
	}
	prepared, err := d.prepare(ctx, due)
	m.mu.Lock()
	defer m.mu.Unlock()
	for h, devices := range prepared {
		h.Devices = devices
	}
	if err := m.save(); err != nil {
		return err
	}
	for h := range prepared {
		h.current = true
	}
	return err
}

// hold records the pod as a user of the parts, and returns those that have yet to be prepared.
func (m *Manager) hold(pod types.UID, parts []*holding) (due []*holding, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range parts {
		// The API frees a claim's devices when its pod has ended, which is before the driver knows.
		if i := slices.IndexFunc(m.record.Holdings, h.clashes); i >= 0 {
			other := m.record.Holdings[i]
			return nil, fmt.Errorf("they are still prepared for an earlier pod, with the claim %s/%s", other.Namespace, other.Name)
		}
	}
	for _, h := range parts {
		if i := slices.IndexFunc(m.record.Holdings, func(old *holding) bool { return old.UID == h.UID && old.Driver == h.Driver }); i >= 0 {
			h = m.record.Holdings[i]
		} else {
			m.record.Holdings = append(m.record.Holdings, h)
		}
		if !slices.Contains(h.Pods, pod) {
			h.Pods = append(h.Pods, pod)
		}
		if !h.current {
			due = append(due, h)
		}
	}
	return due, m.save()
}

func (h *holding) clashes(other *holding) bool {
	if h.Driver != other.Driver {
		return false
	}
	if h.UID == other.UID {
		return !slices.Equal(h.Shares, other.Shares)
	}
	return slices.ContainsFunc(h.Shares, func(s share) bool { return s.Exclusive && slices.Contains(other.Shares, s) })
}

// Equip adds a container's share of its pod's prepared claims to its configuration.
// It needs neither the API nor a driver.
func (m *Manager) Equip(pod *corev1.Pod, c *corev1.Container, config *cri.ContainerConfig) {
	m.mu.Lock()
	defer m.mu.Unlock()
	add := func(claim, request string) {
		for _, name := range m.cdiDevices(pod.UID, claim, request) {
			if !slices.ContainsFunc(config.CDIDevices, func(d *cri.CDIDevice) bool { return d.Name == name }) {
				config.CDIDevices = append(config.CDIDevices, &cri.CDIDevice{Name: name})
			}
		}
	}
	for _, wanted := range pod.Spec.ResourceClaims {
		name, _, _ := resourceclaim.Name(pod, &wanted) // Prepare has refused a claim without one
		for _, used := range c.Resources.Claims {
			if name != nil && used.Name == wanted.Name {
				add(*name, used.Request)
			}
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			if mapping.ContainerName == c.Name {
				add(extended.ResourceClaimName, mapping.RequestName)
			}
		}
	}
}

// cdiDevices returns those of one request, or of all if it is empty.
func (m *Manager) cdiDevices(pod types.UID, claim, request string) (names []string) {
	matches := func(name string) bool { return name == request || resourceclaim.BaseRequestRef(name) == request }
	for _, h := range m.record.Holdings {
		if h.Name != claim || !slices.Contains(h.Pods, pod) {
			continue
		}
		for _, d := range h.Devices {
			if request == "" || len(d.Requests) == 0 || slices.ContainsFunc(d.Requests, matches) {
				names = append(names, d.CDI...)
			}
		}
	}
	return names
}
