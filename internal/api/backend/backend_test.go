package backend

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestAddresses(t *testing.T) {
	plain := corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "quic", Port: 443, Protocol: "UDP"}, {Name: "tls", Port: 443, Protocol: "TCP"}}}
	slice := func(port, address string, ready bool) discoveryv1.EndpointSlice {
		return discoveryv1.EndpointSlice{
			Ports:     []discoveryv1.EndpointPort{{Name: &port, Port: new(int32(8443))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}},
		}
	}
	type all = []discoveryv1.EndpointSlice
	for name, c := range map[string]struct {
		spec   corev1.ServiceSpec
		slices all
		want   []string
		err    error
	}{
		"sorted, each once": {plain, all{slice("tls", "fd00::1", true), slice("tls", "10.0.0.1", true), slice("tls", "10.0.0.1", true)}, []string{"10.0.0.1:8443", "[fd00::1]:8443"}, nil},
		"not ready":         {plain, all{slice("tls", "10.0.0.1", false)}, nil, ErrNoEndpoints},
		"another port":      {plain, all{slice("quic", "10.0.0.1", true)}, nil, ErrNoEndpoints},
		"no such port":      {corev1.ServiceSpec{}, nil, nil, ErrNoPort},
		"external name":     {corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "hook.example.com"}, nil, []string{"hook.example.com:443"}, nil},
	} {
		if got, err := addresses(&corev1.Service{Spec: c.spec}, c.slices, 443); !slices.Equal(got, c.want) || !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, %v; want %v, %v", name, got, err, c.want, c.err)
		}
	}
}
