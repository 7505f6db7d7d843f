// Package balancer is the record of a load balancer's address, which the
// controller writes and the nodes read.
//
// The record is an IPAddress. Its name is the address, so the API itself refuses
// a second holder.
package balancer

import (
	"encoding/json"
	"net/netip"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

const (
	manager       = "load-balancer.proa"
	announcements = "proa/announcements"
)

// A Record says who has an address, and who may answer for it.
type Record struct {
	Address       netip.Addr
	Service       cache.ObjectName
	Announcements []Announcement // with none, nobody answers
}

// An Announcement lets some nodes answer for an address. An empty list is no limit.
type Announcement struct {
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
	Interfaces    []string               `json:"interfaces,omitempty"`
}

// Read returns false for an IPAddress that is someone else's.
func Read(stored *networkingv1.IPAddress) (r Record, ok bool) {
	address, err := netip.ParseAddr(stored.Name)
	if err != nil || stored.Labels[networkingv1.LabelManagedBy] != manager || stored.Spec.ParentRef == nil {
		return r, false
	}
	r = Record{Address: address, Service: cache.NewObjectName(stored.Spec.ParentRef.Namespace, stored.Spec.ParentRef.Name)}
	if json.Unmarshal([]byte(stored.Annotations[announcements]), &r.Announcements) != nil {
		r.Announcements = nil // until the controller has written them again
	}
	return r, true
}

// Write returns the record as an object: a copy of stored, which may be nil.
func (r Record) Write(stored *networkingv1.IPAddress) *networkingv1.IPAddress {
	object := stored.DeepCopy()
	if object == nil {
		object = &networkingv1.IPAddress{
			ObjectMeta: metav1.ObjectMeta{Name: r.Address.String(), Labels: map[string]string{networkingv1.LabelManagedBy: manager}},
			Spec:       networkingv1.IPAddressSpec{ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: r.Service.Namespace, Name: r.Service.Name}},
		}
	}
	text, _ := json.Marshal(r.Announcements) // strings and lists cannot fail
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, announcements, string(text))
	return object
}
