package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podspec"
)

const (
	reasonCreating = "ContainerCreating"
	reasonConfig   = "CreateContainerConfigError"
)

// A startError is a failed start, with the reasons that Kubernetes gives it.
type startError struct {
	waiting string // in the container's status
	event   string
	err     error
}

// beginStart starts containers in a task.
func (w *worker) beginStart(ctx context.Context, v *view, starts []start) *startTask {
	ctx, cancel := context.WithCancel(ctx)
	task := &startTask{began: time.Now(), cancel: cancel}
	w.mu.Lock()
	w.starting = task
	w.mu.Unlock()
	w.tasks.Go(func() {
		defer cancel()
		pod, sandbox, podFailure := w.preparePod(ctx, v)
		for i, s := range starts {
			failure := podFailure
			if failure == nil && ctx.Err() == nil {
				failure = w.startContainer(ctx, pod, sandbox, s)
			}
			if ctx.Err() == nil {
				w.settleStart(v.pod, s.container.Name, failure, podFailure == nil || i == 0)
			}
		}
		w.mu.Lock()
		w.starting = nil
		w.mu.Unlock()
		w.poke()
	})
	return task
}

// settleStart records how a start went, and when to try again if it failed.
func (w *worker) settleStart(pod *corev1.Pod, container string, failure *startError, announce bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if failure == nil {
		delete(w.setbacks, container)
		return
	}
	s := setback{reason: failure.waiting, message: status.Convert(failure.err).Message(), count: w.setbacks[container].count + 1}
	if announce {
		w.events.Event(pod, corev1.EventTypeWarning, failure.event, s.message)
	}
	// What is missing often comes within moments; a registry is asked more sparingly.
	wait := min(100*time.Millisecond<<min(s.count, 10), firstBackOff)
	if s.reason == reasonPull {
		if wait = backOff(s.count); s.count > 1 {
			s.reason = "ImagePullBackOff"
		}
	}
	s.retry = time.Now().Add(wait)
	w.setbacks[container] = s
}

// preparePod makes the volumes and the sandbox. The pod that it returns has the
// addresses that containers are told of.
func (w *worker) preparePod(ctx context.Context, v *view) (pod *corev1.Pod, sandbox string, failure *startError) {
	if err := podspec.Refusal(v.pod); err != nil {
		return nil, "", &startError{reasonConfig, "Failed", err}
	}
	if err := w.prepareVolumes(ctx, v.pod); err != nil {
		return nil, "", &startError{reasonCreating, "FailedMount", err}
	}
	sandbox, ips := v.sandbox, v.ips
	if sandbox == "" {
		var err error
		if sandbox, err = w.runSandbox(ctx, v); err == nil {
			ips, err = w.sandboxIPs(ctx, v.pod, sandbox)
		}
		if err != nil {
			return nil, "", &startError{reasonCreating, "FailedCreatePodSandBox", fmt.Errorf("failed to create pod sandbox: %s", status.Convert(err).Message())}
		}
	}
	addressed := *v.pod
	setHostIPs(&addressed.Status, *w.ips.Load())
	setPodIPs(&addressed.Status, ips)
	return &addressed, sandbox, nil
}

func (w *worker) runSandbox(ctx context.Context, v *view) (id string, err error) {
	for _, stale := range v.stale {
		if _, err := w.runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: stale}); err != nil {
			return "", err
		}
	}
	config := podspec.Sandbox(v.pod, w.node)
	config.Metadata.Attempt = uint32(len(v.stale))
	answer, err := w.runtime.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config})
	return answer.GetPodSandboxId(), err
}

func (w *worker) startContainer(ctx context.Context, pod *corev1.Pod, sandbox string, s start) *startError {
	c := s.container
	image, failure := w.ensureImage(ctx, pod, c)
	if failure != nil {
		return failure
	}
	config, err := w.configure(ctx, pod, s, image)
	if err != nil {
		return &startError{reasonConfig, "Failed", err}
	}
	created, err := w.runtime.CreateContainer(ctx, &cri.CreateContainerRequest{
		PodSandboxId: sandbox, Config: config, SandboxConfig: podspec.Sandbox(pod, w.node),
	})
	if err != nil {
		return &startError{"CreateContainerError", "Failed", err}
	}
	if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
		w.setHooked(c.Name)
		defer w.setHooked("")
	}
	if _, err := w.runtime.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.ContainerId}); err != nil {
		return &startError{"RunContainerError", "Failed", err}
	}
	w.events.Event(pod, corev1.EventTypeNormal, "Started", "Started container "+c.Name)
	if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
		if err := w.target(c, created.ContainerId, pod.Status.PodIP).Hook(ctx, c.Lifecycle.PostStart); err != nil && ctx.Err() == nil {
			_, stopErr := w.runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: created.ContainerId, Timeout: int64(lastChance.Seconds())})
			return &startError{"PostStartHookError", "FailedPostStartHook", errors.Join(err, stopErr)}
		}
	}
	return nil
}

func (w *worker) setHooked(container string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.starting.hooked = container
}

func (w *worker) configure(ctx context.Context, pod *corev1.Pod, s start, image *cri.Image) (*cri.ContainerConfig, error) {
	services, err := w.services.Services(pod.Namespace).List(labels.Everything())
	if err != nil {
		return nil, err
	}
	if api, err := w.services.Services(metav1.NamespaceDefault).Get("kubernetes"); err == nil {
		services = slices.Insert(services, 0, api)
	}
	env, err := podspec.Environment(pod, s.container, w.node, services, w.sources(ctx, pod.Namespace))
	if err != nil {
		return nil, err
	}
	config, err := podspec.Container(pod, s.container, s.attempt, image, env)
	if err != nil {
		return nil, err
	}
	if shared := config.Linux.SecurityContext.NamespaceOptions; s.target != "" && shared.Pid == cri.NamespaceMode_CONTAINER {
		shared.Pid, shared.TargetId = cri.NamespaceMode_TARGET, s.target
	}
	config.Annotations = map[string]string{imageAnnotation: s.container.Image, crashesAnnotation: strconv.Itoa(s.crashes)}
	if config.Mounts, err = w.volumes.Mounts(pod, s.container, s.attempt, env); err != nil {
		return nil, err
	}
	return config, os.MkdirAll(filepath.Dir(w.logPath(pod, s.container.Name, s.attempt)), 0o755)
}

func (a *Agent) sources(ctx context.Context, namespace string) podspec.Sources {
	return podspec.Sources{
		ConfigMap: func(name string) (map[string]string, error) {
			configMap, err := a.client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return configMap.Data, nil
		},
		Secret: func(name string) (map[string]string, error) {
			secret, err := a.client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			data := map[string]string{}
			for key, value := range secret.Data {
				data[key] = string(value)
			}
			return data, nil
		},
	}
}
