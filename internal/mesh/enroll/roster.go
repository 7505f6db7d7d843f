package enroll

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/network/podnet"
)

// Pods returns all that are attached, in the mesh or not.
func (n *Node) Pods() (attached []podnet.Pod) {
	for _, s := range n.matching(func(podnet.Pod) bool { return true }) {
		attached = append(attached, s.Pod)
	}
	return attached
}

// Pod returns the one that is attached under a UID, if any is.
func (n *Node) Pod(uid string) (podnet.Pod, bool) {
	if s := n.sandbox(uid); s != nil {
		return s.Pod, true
	}
	return podnet.Pod{}, false
}

// farewellTimeout is how long a proxy gets to connect and hear that it has no pods.
const farewellTimeout = 3 * time.Second

// Dissolve takes every pod out of the mesh, and forgets it. Run must have returned.
func (n *Node) Dissolve(ctx context.Context) (failures error) {
	all := n.matching(func(podnet.Pod) bool { return true })
	meshed := slices.DeleteFunc(slices.Clone(all), func(s *sandbox) bool { return s.Stage == outside })
	if len(meshed) > 0 {
		failures = n.dismissProxy(ctx)
	}
	for _, s := range meshed { // first, since its connections are refused until then
		if err := capture.Remove(s.NetNS); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, fmt.Errorf("pod %s/%s: %w", s.Namespace, s.Name, err))
		}
	}
	for _, s := range meshed {
		pod, err := n.livePod(ctx, s)
		if err == nil {
			err = n.annotate(ctx, pod, false)
		}
		if err != nil && !errors.Is(err, errPodGone) {
			failures = errors.Join(failures, fmt.Errorf("pod %s/%s: %w", s.Namespace, s.Name, err))
		}
	}
	for _, s := range all {
		failures = errors.Join(failures, n.records.remove(s.PodUID))
	}
	return failures
}

// dismissProxy has it reset the pods' connections, while their rules can still carry that.
func (n *Node) dismissProxy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	empty := zds.NewServer(filepath.Join(n.cfg.RunDir, zds.Socket), nil, n.dropped, n.log)
	go func() { await(ctx, empty.Greeted()); cancel() }()
	return empty.Run(ctx)
}
