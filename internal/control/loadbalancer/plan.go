package loadbalancer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

// A world is all that the plan reads. Its lists are in a stable order.
type world struct {
	cloud          bool              // serves the Services without a class
	services       []*corev1.Service // those of type LoadBalancer, oldest first
	addresses      []*networkingv1.IPAddress
	pools          []*pool // by rank, the built-in one last
	advertisements []*advertisement
	namespaces     func(name string) labels.Set
}

// plan takes each Service one step further. An address is recorded before a status
// shows it, and has left the status before its record goes.
func (w world) plan() (actions []loop.Action) {
	taken, held := map[string]bool{}, map[cache.ObjectName][]*networkingv1.IPAddress{}
	for _, stored := range w.addresses {
		taken[stored.Name] = true
		if record, ok := balancer.Read(stored); ok {
			held[record.Service] = append(held[record.Service], stored)
		}
	}
	shown := map[string]*corev1.Service{}
	for _, service := range w.services {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			shown[ingress.IP] = cmp.Or(shown[ingress.IP], service)
		}
	}
	for _, service := range w.services {
		name := cache.MetaObjectToName(service)
		free := func(address netip.Addr) bool {
			return !taken[address.String()] && cmp.Or(shown[address.String()], service) == service
		}
		for _, action := range w.planService(service, held[name], free) {
			if actions = append(actions, action); action.Verb == loop.VerbCreate {
				taken[action.Object.GetName()] = true
			}
		}
		delete(held, name)
	}
	for _, stored := range w.addresses {
		if record, ok := balancer.Read(stored); ok && held[record.Service] != nil {
			actions = append(actions, loop.Delete(stored))
		}
	}
	return actions
}

func (w world) planService(service *corev1.Service, held []*networkingv1.IPAddress, free func(netip.Addr) bool) (actions []loop.Action) {
	// What this controller did not write belongs to another load balancer.
	foreign := slices.DeleteFunc(slices.Clone(service.Status.LoadBalancer.Ingress), func(ingress corev1.LoadBalancerIngress) bool {
		return slices.ContainsFunc(held, func(stored *networkingv1.IPAddress) bool { return stored.Name == ingress.IP })
	})
	want, surplus := foreign, slices.Clone(held)
	for _, family := range service.Spec.IPFamilies {
		if !ours(service) || w.cloud && service.Spec.LoadBalancerClass == nil {
			break
		}
		i := slices.IndexFunc(surplus, func(stored *networkingv1.IPAddress) bool {
			return w.poolOf(service, family, netip.MustParseAddr(stored.Name)) != nil
		})
		if i < 0 {
			actions = append(actions, w.allocate(service, family, foreign, free)...)
			continue
		}
		stored := surplus[i]
		surplus = slices.Delete(surplus, i, i+1)
		want = append(want, corev1.LoadBalancerIngress{IP: stored.Name, IPMode: new(corev1.LoadBalancerIPModeVIP)})
		if updated := w.record(service, netip.MustParseAddr(stored.Name)).Write(stored); !semantic.Equal(updated, stored) {
			actions = append(actions, loop.Update(updated))
		}
	}
	if !semantic.Equal(want, service.Status.LoadBalancer.Ingress) {
		updated := service.DeepCopy()
		updated.Status.LoadBalancer.Ingress = want
		actions = append(actions, loop.UpdateStatus(updated))
	} else if len(surplus) > 0 {
		actions = append(actions, loop.UpdateStatus(service)) // which fails if the cache hides a status that shows them
	}
	for _, stored := range surplus {
		actions = append(actions, loop.Delete(stored))
	}
	return actions
}

// poolOf returns the pool from which the Service may have this address, or nil.
func (w world) poolOf(service *corev1.Service, family corev1.IPFamily, address netip.Addr) *pool {
	if asked, _ := requested(service, family); familyOf(address) != family || cmp.Or(asked, address) != address {
		return nil
	}
	for _, p := range w.pools {
		if p.has(address) && w.open(p, service) {
			return p
		}
	}
	return nil
}

func (w world) open(p *pool, service *corev1.Service) bool {
	return cmp.Or(annotation(service, "address-pool"), p.Name) == p.Name && p.serves(service, w.namespaces(service.Namespace))
}

func (w world) record(service *corev1.Service, address netip.Addr) balancer.Record {
	record := balancer.Record{Address: address, Service: cache.MetaObjectToName(service)}
	p := w.poolOf(service, familyOf(address), address)
	if p.Name == "" {
		record.Announcements = []balancer.Announcement{{}}
		return record
	}
	for _, a := range w.advertisements {
		if a.covers(p, service) {
			record.Announcements = append(record.Announcements, balancer.Announcement{NodeSelectors: a.Spec.NodeSelectors, Interfaces: a.Spec.Interfaces})
		}
	}
	return record
}

func (w world) allocate(service *corev1.Service, family corev1.IPFamily, foreign []corev1.LoadBalancerIngress, free func(netip.Addr) bool) []loop.Action {
	for _, ingress := range foreign { // one whose record was lost is taken back
		if address, err := netip.ParseAddr(ingress.IP); err == nil && free(address) && w.poolOf(service, family, address) != nil {
			return []loop.Action{loop.Create(w.record(service, address).Write(nil))}
		}
	}
	if len(foreign) > 0 {
		return nil
	}
	address, err := w.choose(service, family, free)
	if err != nil {
		return []loop.Action{loop.Report(loop.Event{About: service, Type: corev1.EventTypeWarning, Reason: "AllocationFailed", Message: err.Error()})}
	}
	record := w.record(service, address)
	event := loop.Event{About: service, Reason: "IPAllocated", Message: "Assigned " + address.String()}
	if len(record.Announcements) == 0 {
		event.Message += ", which no node will answer for until an L2Advertisement covers its pool"
	}
	return []loop.Action{loop.Create(record.Write(nil)).Reporting(event)}
}

func (w world) choose(service *corev1.Service, family corev1.IPFamily, free func(netip.Addr) bool) (netip.Addr, error) {
	switch asked, err := requested(service, family); {
	case err != nil:
		return asked, err
	case asked.IsValid() && w.poolOf(service, family, asked) == nil:
		return asked, fmt.Errorf("%s is in no pool that this Service may use", asked)
	case asked.IsValid() && !free(asked):
		return asked, fmt.Errorf("%s is in use", asked)
	case asked.IsValid():
		return asked, nil
	}
	for _, p := range w.pools {
		if w.open(p, service) && (p.Spec.AutoAssign || annotation(service, "address-pool") != "") {
			for address := range p.addresses(family) {
				if free(address) {
					return address, nil
				}
			}
		}
	}
	return netip.Addr{}, errors.New("no pool that this Service may use has a free " + string(family) + " address; add an IPAddressPool and an L2Advertisement in " + namespace)
}
