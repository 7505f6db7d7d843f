package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"cluster.local/proa/internal/podstate"
)

// converge waits until the cluster is as it was asked to be, and traffic flows.
func (c *cluster) converge(ctx context.Context) error {
	return eventually(func() error {
		if err := c.checkSettled(ctx); err != nil {
			return err
		}
		return c.checkTraffic()
	})
}

func (c *cluster) checkSettled(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for i, server := range c.servers {
		if _, err := server.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); err != nil {
			return fmt.Errorf("%s does not answer: %w", node(i+1), err)
		}
	}
	api, all := c.servers[0], metav1.ListOptions{}
	deployments, deploymentsErr := api.AppsV1().Deployments(namespace).List(ctx, all)
	pods, podsErr := api.CoreV1().Pods(namespace).List(ctx, all)
	endpoints, endpointsErr := api.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=web"})
	if err := errors.Join(deploymentsErr, podsErr, endpointsErr); err != nil {
		return err
	}
	wanted := map[string]int32{"client": nodeCount, "member": 2}
	for _, d := range deployments.Items {
		if wanted[d.Name] = *d.Spec.Replicas; d.Status.ObservedGeneration != d.Generation || d.Status.UpdatedReplicas != *d.Spec.Replicas {
			return fmt.Errorf("the rollout of %s is not done", d.Name)
		}
	}
	counts, web, err := c.checkPods(pods.Items)
	if err != nil {
		return err
	} else if !maps.Equal(counts, wanted) {
		return fmt.Errorf("the ready pods are %v, and should be %v", counts, wanted)
	}
	listed := sets.New[string]()
	for _, slice := range endpoints.Items {
		for _, endpoint := range slice.Endpoints {
			listed.Insert(endpoint.Addresses...)
		}
	}
	if !listed.Equal(web) {
		return fmt.Errorf("the Service has the endpoints %s for the pods %s", sets.List(listed), sets.List(web))
	}
	return nil
}

// checkPods compares the API's pods with the processes that run.
func (c *cluster) checkPods(pods []corev1.Pod) (counts map[string]int32, web sets.Set[string], err error) {
	counts, web = map[string]int32{}, sets.New[string]()
	running, addresses := c.holders("pod-"), c.holders("address-")
	for _, pod := range pods {
		claim := pod.Spec.NodeName + "-" + string(pod.UID)
		_, ready := podstate.ReadySince(&pod)
		switch {
		case pod.DeletionTimestamp != nil:
			return nil, nil, fmt.Errorf("%s is terminating", pod.Name)
		case pod.Status.Phase == corev1.PodFailed: // evicted or rejected, and kept as a record
			continue
		case !ready:
			return nil, nil, fmt.Errorf("%s is not ready", pod.Name)
		case running[claim] == 0 || addresses[pod.Status.PodIP] != running[claim]:
			return nil, nil, fmt.Errorf("%s is said to run at %s, and does not", pod.Name, pod.Status.PodIP)
		}
		delete(running, claim)
		if counts[pod.Labels["app"]]++; pod.Labels["app"] == "web" {
			web.Insert(pod.Status.PodIP)
		}
	}
	if len(running) > 0 {
		return nil, nil, fmt.Errorf("these run without a pod: %s", slices.Collect(maps.Keys(running)))
	}
	return counts, web, nil
}

// calls returns a dot for each of a caller's requests that was answered, and an x for each other.
func (c *cluster) calls(name string) string {
	outcomes, _ := os.ReadFile(c.witness("calls", name))
	return string(outcomes)
}

// checkTraffic wants fresh answers on every node, and fresh refusals of plaintext.
func (c *cluster) checkTraffic() error {
	wanted := map[string]string{"plain": "xx"}
	for _, n := range allNodes {
		wanted["address-"+n.String()], wanted["name-"+n.String()] = "..", ".."
	}
	before := map[string]int{}
	for name := range wanted {
		before[name] = len(c.calls(name))
	}
	var failed error
	err := eventually(func() error {
		for name, want := range wanted {
			if got := c.calls(name)[before[name]:]; len(got) < len(want) {
				return fmt.Errorf("%s makes no calls", name)
			} else if !strings.HasSuffix(got, want) {
				failed = fmt.Errorf("the calls of %s went %q", name, got)
				break
			}
		}
		return nil
	})
	return errors.Join(err, failed)
}
