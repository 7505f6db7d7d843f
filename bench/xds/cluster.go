package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/wire"
)

const namespace = "shop"

var create metav1.CreateOptions

type cluster struct {
	kubernetes.Interface
	sidecars bool
}

func serviceName(i int) string { return fmt.Sprint("service-", i) }

// populate makes the Services, and a pod behind one of them for each proxy.
func (c cluster) populate(ctx context.Context) error {
	for _, name := range []string{namespace, wire.RootNamespace} {
		if _, err := c.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	var all errgroup.Group
	all.SetLimit(16)
	for i := range services {
		all.Go(func() error { return c.addService(ctx, i) })
	}
	return all.Wait()
}

func (c cluster) addService(ctx context.Context, i int) error {
	meta := metav1.ObjectMeta{Name: serviceName(i), Labels: map[string]string{discoveryv1.LabelServiceName: serviceName(i), "istio.io/dataplane-mode": "ambient"}}
	if _, err := c.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create); err != nil {
		return err
	}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new(""), Port: new(int32(8080))}}}
	for n := i; n < proxies; n += services {
		pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
			ServiceAccountName: meta.Name, NodeName: fmt.Sprint("node-", n%100), Containers: []corev1.Container{{Name: "app", Image: "app:1"}},
		}}
		pod.Name = fmt.Sprint("pod-", n)
		if c.sidecars {
			pod.Labels = map[string]string{"version": fmt.Sprint("v", n/services)}
			if err := inject.Pod(pod, inject.Settings{Image: "proa:1", NodeCaptures: true}, &inject.Config{}); err != nil {
				return err
			}
		}
		pod, err := c.CoreV1().Pods(namespace).Create(ctx, pod, create)
		if err != nil {
			return err
		}
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, fmt.Sprintf("10.244.%d.%d", n/250, n%250+1)
		if _, err := c.CoreV1().Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{pod.Status.PodIP}, TargetRef: &corev1.ObjectReference{Name: pod.Name}})
	}
	_, serviceErr := c.CoreV1().Services(namespace).Create(ctx, &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}, create)
	_, sliceErr := c.DiscoveryV1().EndpointSlices(namespace).Create(ctx, slice, create)
	return errors.Join(serviceErr, sliceErr, c.addRoutes(ctx, i))
}

// moveEndpoint takes a pod out of its Service.
func (c cluster) moveEndpoint(ctx context.Context, i int) error {
	_, err := c.DiscoveryV1().EndpointSlices(namespace).Patch(ctx, serviceName(i), types.JSONPatchType, []byte(`[{"op":"remove","path":"/endpoints/0"}]`), metav1.PatchOptions{})
	return err
}
