package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// balancers listen on $HOST_IP, at each Service's first port, and pass connections to its node port.
type balancers struct {
	mu        sync.Mutex
	listeners map[types.UID]net.Listener
}

func balancerStatus() *corev1.LoadBalancerStatus {
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: os.Getenv("HOST_IP"), IPMode: new(corev1.LoadBalancerIPModeProxy)}}}
}

func (b *balancers) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return string(service.UID)
}

func (b *balancers) GetLoadBalancer(_ context.Context, _ string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return balancerStatus(), b.listeners[service.UID] != nil, nil
}

func (b *balancers) EnsureLoadBalancer(ctx context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	return balancerStatus(), b.UpdateLoadBalancer(ctx, cluster, service, nodes)
}

func (b *balancers) UpdateLoadBalancer(_ context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.close(service)
	port := service.Spec.Ports[0]
	var backends []string
	for _, node := range nodes {
		backends = append(backends, net.JoinHostPort(node.Status.Addresses[0].Address, fmt.Sprint(port.NodePort)))
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(os.Getenv("HOST_IP"), fmt.Sprint(port.Port)))
	if err != nil {
		return err
	}
	if b.listeners == nil {
		b.listeners = map[types.UID]net.Listener{}
	}
	b.listeners[service.UID] = listener
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client, backends)
		}
	}()
	return nil
}

func (b *balancers) EnsureLoadBalancerDeleted(_ context.Context, _ string, service *corev1.Service) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.close(service)
	return nil
}

func (b *balancers) close(service *corev1.Service) {
	if listener := b.listeners[service.UID]; listener != nil {
		listener.Close()
		delete(b.listeners, service.UID)
	}
}

func forward(client net.Conn, backends []string) {
	defer client.Close()
	for _, address := range backends {
		if backend, err := net.Dial("tcp", address); err == nil {
			go func() {
				_, _ = io.Copy(backend, client)
				backend.Close()
			}()
			_, _ = io.Copy(client, backend)
			return
		}
	}
}
