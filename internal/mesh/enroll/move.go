package enroll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/network/podnet"
)

// The pause after a failed move doubles from one to the other.
const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 30 * time.Second
)

var errPodGone = errors.New("the pod has been deleted")

func (n *Node) follow(ctx context.Context) {
	var moves sync.WaitGroup
	defer func() {
		moves.Wait()
		for _, s := range n.matching(func(podnet.Pod) bool { return true }) {
			s.mu.Lock()
			s.stopWatching()
			s.mu.Unlock()
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.changed.Wake():
		}
		for _, uid := range n.changed.Take() {
			if s := n.sandbox(uid); s != nil {
				moves.Go(func() { n.attempt(ctx, s) })
			}
		}
	}
}

// attempt reconciles a pod, and arranges another try if that fails.
func (n *Node) attempt(ctx context.Context, s *sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone || ctx.Err() != nil {
		return
	}
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := n.reconcile(step, s)
	if err == nil || errors.Is(err, errPodGone) || ctx.Err() != nil { // a deleted pod stays as it is until Detach
		s.failures = 0
		return
	}
	n.log.Warn("pod is not where its label puts it", "pod", s.Namespace+"/"+s.Name, "err", err)
	if s.failures == 0 {
		n.report(ctx, s, err)
	}
	time.AfterFunc(min(firstRetry<<min(s.failures, 10), lastRetry), func() { n.changed.Add(s.PodUID) })
	s.failures++
}

func (n *Node) reconcile(ctx context.Context, s *sandbox) error {
	if s.Stage == inside { // first, since it needs no API
		if err := n.keepUp(s); err != nil {
			return err
		}
	}
	pod, err := n.podObject(ctx, s)
	if err != nil {
		return err
	}
	if (s.dropped.Swap(false) || s.Gateway != model.IsGateway(pod)) && s.Stage == inside {
		s.Stage = moving
	}
	if s.Stage == moving || n.Wants(pod) != (s.Stage == inside) {
		if pod, err = n.livePod(ctx, s); err != nil {
			return err
		}
		wanted, err := n.wantedNow(ctx, pod)
		switch {
		case err != nil:
		case wanted && s.Stage != inside:
			if err = n.join(ctx, s, pod, true); err == nil {
				err = n.keepUp(s)
			}
		case !wanted && s.Stage != outside:
			err = n.leave(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return n.annotate(ctx, pod, s.Stage == inside)
}

// podObject returns a sandbox's pod, from the cache if it is there.
func (n *Node) podObject(ctx context.Context, s *sandbox) (*corev1.Pod, error) {
	if pod, err := n.pods.Lister().Pods(s.Namespace).Get(s.Name); err == nil && string(pod.UID) == s.PodUID {
		return pod, nil
	}
	return n.livePod(ctx, s)
}

func (n *Node) livePod(ctx context.Context, s *sandbox) (*corev1.Pod, error) {
	pod, err := n.client.CoreV1().Pods(s.Namespace).Get(ctx, s.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && string(pod.UID) != s.PodUID {
		return nil, errPodGone
	}
	return pod, err
}

// Wants reports whether a pod's labels, or its namespace's in the cache, put it in the ambient mesh.
func (n *Node) Wants(pod *corev1.Pod) bool {
	if ambient, said := model.PodChoice(pod); said {
		return ambient
	}
	namespace, err := n.namespaces.Lister().Get(pod.Namespace)
	return err == nil && model.NamespaceChoice(namespace)
}

func (n *Node) wantedNow(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if ambient, said := model.PodChoice(pod); said {
		return ambient, nil
	}
	namespace, err := n.client.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("read its namespace: %w", err)
	}
	return model.NamespaceChoice(namespace), nil
}

func (n *Node) reach(s *sandbox, stage stage) error {
	next := s.record
	next.Stage = stage
	if err := n.records.save(next); err != nil {
		return err
	}
	s.Stage = stage
	return nil
}

func (n *Node) join(ctx context.Context, s *sandbox, pod *corev1.Pod, running bool) error {
	n.proxy.need()
	s.ServiceAccount = spiffe.New(pod.Namespace, pod.Spec.ServiceAccountName).ServiceAccount
	s.Gateway = model.IsGateway(pod)
	if err := n.reach(s, moving); err != nil {
		return err
	}
	divert := n.divertNew
	if running {
		divert = n.divertRunning
	}
	if err := divert(ctx, s); err != nil {
		return err
	}
	if err := n.noteCapture(s, true); err != nil {
		return err
	}
	n.log.Info("pod joined the mesh", "pod", s.Namespace+"/"+s.Name)
	return n.reach(s, inside)
}

// divertRunning redirects last, so the pod never meets a proxy that is not ready.
func (n *Node) divertRunning(ctx context.Context, s *sandbox) error {
	if err := capture.Prepare(s.NetNS); err != nil {
		return err
	}
	if err := n.handover.Add(ctx, s.handover()); err != nil {
		return err
	}
	return capture.Redirect(s.NetNS, n.rules(s))
}

// divertNew is for a pod in which nothing runs yet, to meet the proxy or to change the rules.
func (n *Node) divertNew(ctx context.Context, s *sandbox) error {
	var steps errgroup.Group
	steps.Go(func() error {
		if err := errors.Join(capture.Prepare(s.NetNS), capture.Redirect(s.NetNS, n.rules(s))); err != nil {
			return err
		}
		return n.watch(s)
	})
	return errors.Join(n.handover.Add(ctx, s.handover()), steps.Wait())
}

// leave removes the rules last, because the resets that end the pod's proxied
// connections need them to arrive.
func (n *Node) leave(ctx context.Context, s *sandbox) error {
	if err := n.reach(s, moving); err != nil {
		return err
	}
	if err := n.noteCapture(s, false); err != nil {
		return err
	}
	if err := n.handover.Delete(ctx, s.PodUID); err != nil {
		return err
	}
	if err := capture.Remove(s.NetNS); err != nil {
		return err
	}
	n.log.Info("pod left the mesh", "pod", s.Namespace+"/"+s.Name)
	return n.reach(s, outside)
}

func (n *Node) annotate(ctx context.Context, pod *corev1.Pod, enrolled bool) error {
	marked := pod.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled
	if marked == enrolled || enrolled && n.cfg.Reported && pod.Status.PodIP == "" {
		return nil
	}
	type metadata struct {
		UID         types.UID          `json:"uid"` // fails the patch on a namesake
		Annotations map[string]*string `json:"annotations"`
	}
	var value *string
	if enrolled {
		value = new(model.RedirectionEnabled)
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {pod.UID, map[string]*string{model.RedirectionAnnotation: value}}})
	if err == nil {
		_, err = n.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "proa-mesh"},
			"status") // the one part of a pod that its node may write
	}
	if apierrors.IsNotFound(err) {
		return errPodGone
	}
	return err
}

// report puts a failure where the pod's owner looks.
func (n *Node) report(ctx context.Context, s *sandbox, failure error) {
	now := metav1.Now()
	_, err := n.client.CoreV1().Events(s.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", s.PodUID, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: s.Namespace, Name: s.Name, UID: types.UID(s.PodUID)},
		Type:           corev1.EventTypeWarning,
		Reason:         "MeshEnrollmentFailed",
		Message:        failure.Error(),
		Source:         corev1.EventSource{Component: "proa-mesh", Host: n.cfg.NodeName},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err != nil {
		n.log.Warn("event not recorded", "pod", s.Namespace+"/"+s.Name, "err", err)
	}
}
