package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

const (
	replicas, servicesPerNode = 6, 5
	appsPerNamespace          = 100
)

// A cluster is the objects that a number of nodes carry.
type cluster struct {
	kubernetes.Interface
	nodes int
}

func (c cluster) services() int { return c.nodes * servicesPerNode }

func (c cluster) pods() int { return c.services() * replicas }

func namespaceOf(app int) string { return fmt.Sprint("team-", app/appsPerNamespace) }

// fill returns once every pod is running.
func (c cluster) fill(ctx context.Context) error {
	return c.awaitPods(ctx, c.pods(), func(ctx context.Context) error {
		for app := range c.services() {
			if err := c.addApp(ctx, app); err != nil {
				return err
			}
		}
		return nil
	})
}

// addPod needs the controllers, the scheduler and a node to be at work.
func (c cluster) addPod(ctx context.Context) error {
	return c.awaitPods(ctx, 1, func(ctx context.Context) error { return c.addDeployment(ctx, namespaceOf(0), "late", 1) })
}

// awaitPods returns once as many more pods are running.
func (c cluster) awaitPods(ctx context.Context, count int, create func(context.Context) error) error {
	now, err := c.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	running, err := c.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running", ResourceVersion: now.ResourceVersion})
	if err != nil {
		return err
	}
	defer running.Stop()
	g.Go(func() error { return create(ctx) })
	g.Go(func() error {
		for event := range running.ResultChan() {
			if event.Type == watch.Added {
				if count--; count == 0 {
					return nil
				}
			}
		}
		return fmt.Errorf("the watch ended with %d pods still to run", count)
	})
	return g.Wait()
}

func (c cluster) addApp(ctx context.Context, app int) error {
	namespace, name := namespaceOf(app), fmt.Sprint("app-", app)
	if app%appsPerNamespace == 0 {
		if _, err := c.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	_, err := c.CoreV1().Services(namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	return errors.Join(err, c.addDeployment(ctx, namespace, name, replicas))
}

func (c cluster) addDeployment(ctx context.Context, namespace, name string, replicas int32) error {
	labels := map[string]string{"app": name}
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	_, err := c.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				NodeSelector: map[string]string{"proa/simulated": "true"},
				Containers:   []corev1.Container{{Name: "c", Image: "none", Resources: corev1.ResourceRequirements{Requests: requests}}},
			},
		}},
	}, metav1.CreateOptions{})
	return err
}

// listPods goes page by page, as kubectl does.
func (c cluster) listPods(ctx context.Context) error {
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := c.CoreV1().Pods("").List(ctx, options)
		if err != nil || page.Continue == "" {
			return err
		}
		options.Continue = page.Continue
	}
}
