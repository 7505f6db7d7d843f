package enroll

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/capture"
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

// Wants reports whether a pod's labels, or its namespace's, put it in the ambient mesh.
func (n *Node) Wants(pod *corev1.Pod) bool { return n.wantedByCache(pod) }

// Dissolve takes every pod out of the mesh, and forgets it. Run must have returned.
func (n *Node) Dissolve(ctx context.Context) (failures error) {
	for _, s := range n.matching(func(podnet.Pod) bool { return true }) {
		if err := n.release(ctx, s); err != nil {
			failures = errors.Join(failures, fmt.Errorf("take pod %s/%s out of the mesh: %w", s.Namespace, s.Name, err))
		}
	}
	return failures
}

func (n *Node) release(ctx context.Context, s *sandbox) error {
	if s.Stage != outside {
		if err := capture.Remove(s.NetNS); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		pod, err := n.livePod(ctx, s)
		if err == nil {
			err = n.annotate(ctx, pod, false)
		}
		if err != nil && !errors.Is(err, errPodGone) {
			return err
		}
	}
	return n.records.remove(s.PodUID)
}
