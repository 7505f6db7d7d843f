// Package repair finds the pods of a node that started without the mesh's CNI
// plugin, and those that went without it.
//
// A pod that lacks its rules is treated once, however often it is seen. A
// treatment that fails is tried again.
package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/podnet"
)

// Config describes a node's controller.
type Config struct {
	Remedy               Remedy
	LabelKey, LabelValue string
	Excludes             func(namespace, name string) bool
	NetNS                func(uid string) string
}

// A Node holds the pods that are attached to the mesh, as enroll.Node does.
type Node interface {
	Pods() []podnet.Pod
	Pod(uid string) (podnet.Pod, bool)
	Wants(*corev1.Pod) bool
	Attach(context.Context, podnet.Pod, netip.Addr) error
	Detach(ctx context.Context, id string) error
}

// AdoptedID stands in for the sandbox's ID of a pod that the plugin did not announce.
func AdoptedID(uid string) string { return "adopted/" + uid }

type key struct {
	cache.ObjectName
	uid string
}

// A Controller looks after one node.
type Controller struct {
	// Treated counts treatments, by type and result.
	Treated *prometheus.CounterVec

	cfg     Config
	node    Node
	client  kubernetes.Interface
	pods    cache.Store
	queue   workqueue.TypedRateLimitingInterface[key]
	treated map[string]bool // by UID
	log     *slog.Logger
}

// New follows an informer of the node's pods.
func New(cfg Config, node Node, client kubernetes.Interface, pods cache.SharedInformer, log *slog.Logger) *Controller {
	c := &Controller{
		cfg: cfg, node: node, client: client, pods: pods.GetStore(), treated: map[string]bool{}, log: log,
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](100*time.Millisecond, 30*time.Second)),
		Treated: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "istio_cni_repair_pods_repaired_total", Help: "Pods that lacked their capture rules, by what was done about it.",
		}, []string{"type", "result"}),
	}
	for _, pod := range node.Pods() {
		c.queue.Add(key{cache.NewObjectName(pod.Namespace, pod.Name), pod.PodUID})
	}
	changes.Watch(pods, func(pod *corev1.Pod) { c.queue.Add(key{cache.MetaObjectToName(pod), string(pod.UID)}) })
	return c
}

// Run works until ctx ends. The caches of pods and namespaces must have loaded.
func (c *Controller) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, c.queue.ShutDown)()
	for {
		next, stopped := c.queue.Get()
		if stopped || ctx.Err() != nil {
			return nil
		}
		if err := c.examine(ctx, next); err == nil {
			c.queue.Forget(next)
		} else if ctx.Err() == nil {
			c.log.Warn("pod not repaired", "pod", next.ObjectName, "err", err)
			c.queue.AddRateLimited(next)
		}
		c.queue.Done(next)
	}
}

func (c *Controller) examine(ctx context.Context, k key) error {
	cached, _, _ := c.pods.GetByKey(k.String()) // A cache cannot fail.
	pod, _ := cached.(*corev1.Pod)
	gone := pod == nil || string(pod.UID) != k.uid
	known, attached := c.node.Pod(k.uid)
	if _, err := os.Stat(known.NetNS); attached && (gone || errors.Is(err, fs.ErrNotExist)) {
		if err := c.node.Detach(ctx, known.ID); err != nil {
			return err
		}
		attached = false
		delete(c.treated, k.uid) // Another sandbox is another case.
	}
	if gone || c.cfg.Excludes(k.Namespace, k.Name) {
		delete(c.treated, k.uid)
		return nil
	}
	remedy := plan(sighting{pod: pod, attached: attached, ambient: c.node.Wants(pod), treated: c.treated[k.uid]}, c.cfg.Remedy)
	if remedy == None {
		return nil
	}
	if !attached {
		known = podnet.Pod{ID: AdoptedID(k.uid), PodUID: k.uid, Namespace: k.Namespace, Name: k.Name, NetNS: c.cfg.NetNS(k.uid)}
	}
	if known.NetNS == "" { // Its sandbox has stopped, and its status is yet to say so.
		return nil
	}
	err := c.apply(ctx, remedy, known)
	if remedy == adopt {
		return err
	} else if err != nil {
		c.Treated.WithLabelValues(string(remedy), "fail").Inc()
		return fmt.Errorf("%s: %w", remedy, err)
	}
	c.Treated.WithLabelValues(string(remedy), "success").Inc()
	c.treated[k.uid] = true
	c.log.Info("a pod had started without its capture rules", "pod", k.ObjectName, "remedy", remedy)
	return nil
}

func (c *Controller) apply(ctx context.Context, remedy Remedy, pod podnet.Pod) (err error) {
	uid := types.UID(pod.PodUID)
	switch remedy {
	case Label:
		label := applycorev1.Pod(pod.Name, pod.Namespace).WithUID(uid).WithLabels(map[string]string{c.cfg.LabelKey: c.cfg.LabelValue})
		_, err = c.client.CoreV1().Pods(pod.Namespace).ApplyStatus(ctx, label, metav1.ApplyOptions{FieldManager: "proa-repair", Force: true})
	case Delete:
		err = c.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}})
	default:
		if err = c.node.Attach(ctx, pod, netip.Addr{}); err != nil {
			err = errors.Join(err, c.node.Detach(ctx, pod.ID))
		}
	}
	return err
}
