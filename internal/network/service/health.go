package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/network/endpoint"
)

// nodeHealthPort is where load balancers expect kube-proxy to say that a node forwards.
const nodeHealthPort = 10256

// A healthCheck is what a node tells a Service's load balancer.
type healthCheck struct {
	port    uint16 // zero if there is no load balancer to ask
	service cache.ObjectName
	local   int // ready endpoints
}

func renderHealth(node string, service *corev1.Service, from []*discoveryv1.EndpointSlice) healthCheck {
	switch spec := &service.Spec; {
	case spec.Type != corev1.ServiceTypeLoadBalancer:
		return healthCheck{}
	case spec.HealthCheckNodePort == 0:
		return healthCheck{port: nodeHealthPort}
	}
	local := map[netip.Addr]bool{}
	for _, primary := range endpoint.Parse(service.Spec.ClusterIP) {
		for _, port := range service.Spec.Ports {
			for _, backend := range endpoint.For(endpoint.OfFamily(from, primary), port).On(node).Ready().Addresses() {
				local[backend.Addr()] = true
			}
		}
	}
	return healthCheck{uint16(service.Spec.HealthCheckNodePort), cache.MetaObjectToName(service), len(local)}
}

// healthPorts answers the checks of the Services that have one.
type healthPorts struct {
	addresses []netip.Addr
	checks    map[cache.ObjectName]healthCheck
	open      map[uint16]*healthPort
	dirty     bool
}

type healthPort struct {
	server *http.Server
	check  atomic.Pointer[healthCheck]
}

func (h *healthPorts) set(service cache.ObjectName, check healthCheck) {
	h.dirty = h.dirty || h.checks[service] != check
	if h.checks[service] = check; check.port == 0 {
		delete(h.checks, service)
	}
}

// sync opens and closes ports to match the checks.
func (h *healthPorts) sync() (err error) {
	if !h.dirty {
		return nil
	}
	wanted := map[uint16]*healthCheck{}
	for _, check := range h.checks {
		wanted[check.port] = &check
	}
	for number, port := range h.open {
		if wanted[number] == nil {
			port.server.Close()
			delete(h.open, number)
		}
	}
	for number, check := range wanted {
		if port := h.open[number]; port != nil {
			port.check.Store(check)
		} else {
			err = errors.Join(err, h.listen(check))
		}
	}
	h.dirty = err != nil
	return err
}

func (h *healthPorts) listen(check *healthCheck) error {
	port := &healthPort{}
	port.check.Store(check)
	port.server = &http.Server{Handler: port, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	for _, address := range h.addresses {
		listener, err := net.Listen("tcp", netip.AddrPortFrom(address, check.port).String())
		if err != nil {
			port.server.Close()
			return fmt.Errorf("open a health-check port: %w", err)
		}
		go func() { _ = port.server.Serve(doorman.Guard(listener, doorman.Few)) }() // until it is closed
	}
	h.open[check.port] = port
	return nil
}

func (h *healthPorts) close() {
	for _, port := range h.open {
		port.server.Close()
	}
}

func (p *healthPort) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	type name struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	}
	check := p.check.Load()
	w.Header().Set("Content-Type", "application/json")
	if check.port == nodeHealthPort {
		fmt.Fprintln(w, `{"healthy":true}`)
		return
	}
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", fmt.Sprint(check.local))
	if check.local == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(struct { // the asker may have left
		Service name `json:"service"`
		Local   int  `json:"localEndpoints"`
		Healthy bool `json:"serviceProxyHealthy"`
	}{name(check.service), check.local, true})
}
