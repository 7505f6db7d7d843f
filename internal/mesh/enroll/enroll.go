// Package enroll puts a node's pods into the mesh and takes them out.
//
// A pod that is meant to be in the mesh when it is attached is in it before
// Attach returns. After that it follows its own and its namespace's label. A
// pod joins or leaves only on a live read, never on a cache that may lag, and
// its annotation changes only after the fact.
//
// What is known of each pod is kept in the run directory, so a restart of this
// process changes nothing for the pods or for the proxy.
package enroll

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/network/podnet"
)

// stepTimeout bounds one attempt to move a pod, which may include starting the proxy.
const stepTimeout = 20 * time.Second

// Config describes a node's part in the mesh.
type Config struct {
	NodeName    string
	RunDir      string     // holds the pods' records, the sockets and the proxy's lock
	LogDir      string     // the proxy writes proxy.log here
	ProbeSource netip.Addr // the source of the node's own connections to pods: podnet.Gateway
	DNS         netip.Addr // the cluster's; if it is of IPv4, the proxy sees the queries to it first
	// ProxyInPod says that a DaemonSet runs the proxy, and not this process.
	ProxyInPod bool
	// Reported says that whoever reports a new pod's address writes its Annotations with it.
	Reported bool
	// Moved, if set, is called when Captured changes for a pod, before the move goes on.
	Moved func() error
}

// A Node enrols the pods of one node, and keeps their proxy running.
type Node struct {
	cfg        Config
	client     kubernetes.Interface
	pods       coreinformers.PodInformer
	peers      peers.Pods
	namespaces coreinformers.NamespaceInformer
	records    records
	handover   *zds.Server
	proxy      *supervisor
	changed    *changes.Set[string] // pod UIDs
	log        *slog.Logger

	mu        sync.Mutex
	sandboxes map[string]*sandbox // by pod UID
	captured  map[string]bool     // likewise; true for a gateway
}

// New reads the records of an earlier run, and registers the informers that Run
// reads.
func New(cfg Config, client kubernetes.Interface, factory informers.SharedInformerFactory, others peers.Pods, log *slog.Logger) (*Node, error) {
	n := &Node{
		cfg:        cfg,
		client:     client,
		pods:       factory.Core().V1().Pods(),
		peers:      others,
		namespaces: factory.Core().V1().Namespaces(),
		records:    records(filepath.Join(cfg.RunDir, "mesh")),
		proxy:      newSupervisor(cfg, log),
		changed:    changes.NewSet[string](),
		log:        log,
		sandboxes:  map[string]*sandbox{},
		captured:   map[string]bool{},
	}
	known, err := n.records.load()
	if err != nil {
		return nil, fmt.Errorf("read the mesh's pod records: %w", err)
	}
	var served []zds.Pod
	for _, r := range known {
		n.sandboxes[r.PodUID] = &sandbox{record: r}
		n.changed.Add(r.PodUID)
		if r.Stage == inside {
			served = append(served, r.handover())
			n.captured[r.PodUID] = r.Gateway
			n.proxy.need()
		}
	}
	n.handover = zds.NewServer(filepath.Join(cfg.RunDir, zds.Socket), served, n.dropped, log)
	changes.Watch(n.pods.Informer(), n.podChanged)
	changes.WatchPart(others.Informer, func(pod *corev1.Pod) [4]string {
		return [4]string{pod.Status.PodIP, string(pod.Status.Phase), pod.Labels[model.ModeLabel], pod.Annotations[model.RedirectionAnnotation]}
	}, func(*corev1.Pod) { n.gatewaysChanged() })
	changes.Watch(n.namespaces.Informer(), n.namespaceChanged)
	return n, nil
}

// Run follows the labels until ctx ends. It leaves capture and the proxy in place.
func (n *Node) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.handover.Run(ctx) })
	if !n.cfg.ProxyInPod {
		group.Go(func() error { n.proxy.run(ctx, n.handover); return nil })
	}
	group.Go(func() error {
		if cache.WaitFor(ctx, "", n.pods.Informer().HasSyncedChecker(), n.namespaces.Informer().HasSyncedChecker()) {
			n.follow(ctx)
		}
		return nil
	})
	return group.Wait()
}

// Attach takes note of a pod that has just been connected, and enrols it if it
// is labelled. On an error no container may start, and Detach must follow.
func (n *Node) Attach(ctx context.Context, pod podnet.Pod, _ netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	s := &sandbox{record: record{Pod: pod}}
	s.mu.Lock()
	defer s.mu.Unlock()
	// From here on, a change of label finds the pod.
	if err := n.replace(ctx, s); err != nil {
		return err
	}
	object, err := n.podObject(ctx, s)
	var wanted bool
	if err == nil {
		err = inject.Capture(s.NetNS, object, n.cfg.DNS)
	}
	if err == nil {
		wanted, err = n.wantedNow(ctx, object)
	}
	if err == nil && wanted {
		if err = n.join(ctx, s, object, false); err == nil {
			err = n.annotate(ctx, object, true)
		}
	} else if err == nil {
		err = n.records.save(s.record)
	}
	if err != nil {
		return fmt.Errorf("settle the place of pod %s/%s in the mesh: %w", pod.Namespace, pod.Name, err)
	}
	n.changed.Add(pod.PodUID)
	return nil
}

// Annotations returns what a pod must carry by the time that its address is known,
// or meshed clients would send it plaintext.
func (n *Node) Annotations(pod types.UID) map[string]string {
	if !n.Captured(string(pod)) {
		return nil
	}
	return map[string]string{model.RedirectionAnnotation: model.RedirectionEnabled}
}

// Detach ends the proxy's service of a pod. The capture rules go with the
// namespace. An unknown ID is no error.
func (n *Node) Detach(ctx context.Context, id string) error {
	for _, s := range n.matching(func(pod podnet.Pod) bool { return pod.ID == id }) {
		if err := n.forget(ctx, s); err != nil {
			return fmt.Errorf("take pod %s/%s from the proxy: %w", s.Namespace, s.Name, err)
		}
	}
	return nil
}

// replace registers a sandbox, in place of an earlier one of the same pod.
func (n *Node) replace(ctx context.Context, s *sandbox) error {
	if earlier := n.sandbox(s.PodUID); earlier != nil {
		if err := n.forget(ctx, earlier); err != nil {
			return err
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sandboxes[s.PodUID] = s
	return nil
}

func (n *Node) forget(ctx context.Context, s *sandbox) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone {
		return nil
	}
	if s.Stage != outside {
		if err := n.handover.Delete(ctx, s.PodUID); err != nil {
			return err
		}
	}
	if err := n.records.remove(s.PodUID); err != nil {
		return err
	}
	s.gone = true
	s.stopWatching()
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sandboxes, s.PodUID)
	delete(n.captured, s.PodUID)
	return nil
}

func (n *Node) sandbox(uid string) *sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sandboxes[uid]
}

func (n *Node) matching(wanted func(podnet.Pod) bool) (found []*sandbox) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.sandboxes {
		if wanted(s.Pod) {
			found = append(found, s)
		}
	}
	return found
}

func (n *Node) podChanged(pod *corev1.Pod) {
	if n.sandbox(string(pod.UID)) != nil {
		n.changed.Add(string(pod.UID))
	}
}

// namespaceChanged is called with both versions of an updated namespace, so it
// sees the label go as well as come.
func (n *Node) namespaceChanged(namespace *corev1.Namespace) {
	if model.NamespaceChoice(namespace) {
		n.gatewaysChanged()
		for _, s := range n.matching(func(pod podnet.Pod) bool { return pod.Namespace == namespace.Name }) {
			n.changed.Add(s.PodUID)
		}
	}
}

func (n *Node) dropped(uid string) {
	if s := n.sandbox(uid); s != nil {
		s.dropped.Store(true)
		n.changed.Add(uid)
	}
}
