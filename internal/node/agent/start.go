package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/volume"
	"cluster.local/proa/internal/panics"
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
	w.lastStart.Store(&task.began)
	w.mu.Lock()
	w.starting = task
	w.mu.Unlock()
	w.starts.Add(1)
	w.tasks.Go(func() {
		defer cancel()
		defer w.starts.Add(-1)
		var at site
		podFailure := attempt(func() (failure *startError) {
			at, failure = w.preparePod(ctx, v)
			return failure
		})
		for i, s := range starts {
			failure := podFailure
			if failure == nil && ctx.Err() == nil {
				failure = attempt(func() *startError { return w.startContainer(ctx, at, s) })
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

// attempt makes a panic the failure of one start.
func attempt(step func() *startError) (failure *startError) {
	if err := panics.Catch(func() error { failure = step(); return nil }); err != nil {
		return &startError{reasonConfig, "Failed", err}
	}
	return failure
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
			w.events.Event(about(pod, container), corev1.EventTypeNormal, "BackOff", "Back-off pulling image")
		}
	}
	s.retry = time.Now().Add(wait)
	w.setbacks[container] = s
}

// A site is a pod that is ready for its containers.
type site struct {
	pod      *corev1.Pod // with the addresses that containers are told of
	sandbox  string
	round    int
	features podspec.Features
	users    podspec.Users
}

// preparePod makes the volumes and the sandbox, unless the pod has them.
func (w *worker) preparePod(ctx context.Context, v *view) (at site, failure *startError) {
	noSandbox := func(err error) (site, *startError) {
		return at, &startError{reasonCreating, "FailedCreatePodSandBox", fmt.Errorf("failed to create pod sandbox: %s", status.Convert(err).Message())}
	}
	err := podspec.Refusal(v.pod)
	if err != nil {
		return at, &startError{reasonConfig, "Failed", err}
	}
	at.sandbox, at.round = v.sandbox, v.round
	handler, ips := v.handler, v.ips
	if at.sandbox == "" {
		w.mu.Lock()
		w.volumesStale = !maps.Equal(v.pod.Labels, w.pod.Labels) || !maps.Equal(v.pod.Annotations, w.pod.Annotations)
		w.mu.Unlock()
		if err := w.prepareVolumes(ctx, v.pod); err != nil {
			return at, &startError{reasonCreating, "FailedMount", err}
		}
		if err := w.resources.Prepare(ctx, v.pod); err != nil {
			return at, &startError{reasonCreating, "FailedPrepareDynamicResources", err}
		}
		if handler, err = w.handlerOf(ctx, v.pod); err != nil {
			return noSandbox(err)
		}
	}
	if at.features, at.users, err = w.confinement(ctx, v.pod, handler); err != nil {
		return at, &startError{reasonConfig, "Failed", err}
	}
	if at.sandbox == "" {
		if at.sandbox, err = w.runSandbox(ctx, v, handler, at.users); err == nil {
			ips, err = w.sandboxIPs(ctx, v.pod, at.sandbox)
		}
		if err != nil {
			return noSandbox(err)
		}
	}
	at.pod = ptr.To(*v.pod)
	setHostIPs(&at.pod.Status, w.ips)
	setPodIPs(&at.pod.Status, ips)
	return at, nil
}

// confinement makes sure that the runtime will not pass over what the pod asks for.
func (w *worker) confinement(ctx context.Context, pod *corev1.Pod, handler string) (features podspec.Features, users podspec.Users, err error) {
	needs, wants := podspec.Needs(pod)
	if !wants {
		return features, 0, nil
	}
	if features, _, err = w.runtime.Load().features(ctx, handler); err == nil {
		err = features.Cover(needs)
	}
	if err == nil && needs.UserNamespaces {
		users, err = w.volumes.Users()
	}
	return features, users, err
}

func (w *worker) runSandbox(ctx context.Context, v *view, handler string, users podspec.Users) (id string, err error) {
	runtime := w.runtime.Load()
	waiting, cancel := context.WithTimeout(ctx, apiPatience/2)
	defer cancel()
	if !v.pod.Spec.HostNetwork && !await.AllClosed(waiting, w.cfg.Network...) { // only a static pod comes so early
		return "", errors.New("the pod network is not ready, since the node has not read its policies from the API; a pod with hostNetwork need not wait")
	}
	for _, stale := range v.stale {
		if _, err := runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: stale}); err != nil {
			return "", err
		}
	}
	config := podspec.Sandbox(v.pod, w.node, users)
	config.Metadata.Attempt = uint32(len(v.stale))
	if err := os.MkdirAll(config.LogDirectory, 0o755); err != nil {
		return "", err
	}
	answer, err := runtime.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	return answer.GetPodSandboxId(), err
}

func (w *worker) startContainer(ctx context.Context, at site, s start) *startError {
	c, pod, runtime := s.container, at.pod, w.runtime.Load()
	image, failure := w.ensureImage(ctx, pod, c.Name, c.Image, c.ImagePullPolicy)
	if failure != nil {
		return failure
	}
	run := volume.Run{Container: c, Attempt: s.attempt, Images: map[string]string{}, Features: at.features, Users: at.users}
	for _, v := range pod.Spec.Volumes {
		if v.Image != nil && slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name }) {
			content, failure := w.ensureImage(ctx, pod, c.Name, v.Image.Reference, v.Image.PullPolicy)
			if failure != nil {
				return failure
			}
			run.Images[v.Name] = content.Id
		}
	}
	config, err := w.configure(ctx, at, s, image, run)
	if err != nil {
		return &startError{reasonConfig, "Failed", err}
	}
	created, err := runtime.CreateContainer(ctx, &cri.CreateContainerRequest{
		PodSandboxId: at.sandbox, Config: config, SandboxConfig: podspec.Sandbox(pod, w.node, at.users),
	})
	if err != nil {
		return &startError{"CreateContainerError", "Failed", err}
	}
	w.events.Event(about(pod, c.Name), corev1.EventTypeNormal, "Created", "Created container: "+c.Name)
	if err := os.Symlink(w.logPath(pod, c.Name, s.attempt), w.linkPath(pod, c.Name, created.ContainerId)); err != nil {
		w.log.Warn("log not linked", "error", err)
	}
	if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
		w.setHooked(c.Name)
		defer w.setHooked("")
	}
	if _, err := runtime.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.ContainerId}); err != nil {
		return &startError{"RunContainerError", "Failed", err}
	}
	w.events.Event(about(pod, c.Name), corev1.EventTypeNormal, "Started", "Started container "+c.Name)
	if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
		if err := w.target(c, created.ContainerId, pod.Status.PodIP).Hook(ctx, c.Lifecycle.PostStart); err != nil && ctx.Err() == nil {
			_, stopErr := runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: created.ContainerId, Timeout: int64(lastChance.Seconds())})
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

func (w *worker) configure(ctx context.Context, at site, s start, image *cri.Image, run volume.Run) (*cri.ContainerConfig, error) {
	pod := at.pod
	var err error
	run.Env, err = podspec.Environment(pod, s.container, w.node, linkedServices(w.services, pod), w.sources(ctx, pod))
	if err != nil {
		return nil, err
	}
	config, err := podspec.Container(pod, s.container, s.attempt, image, run.Env, w.node, at.users)
	if err != nil {
		return nil, err
	}
	if shared := config.Linux.SecurityContext.NamespaceOptions; s.target != "" && shared.Pid == cri.NamespaceMode_CONTAINER {
		shared.Pid, shared.TargetId = cri.NamespaceMode_TARGET, s.target
	}
	config.Annotations = map[string]string{
		imageAnnotation: s.container.Image, crashesAnnotation: strconv.Itoa(s.crashes), roundAnnotation: strconv.Itoa(at.round),
		cpuAnnotation: spell(pod, s.container, corev1.ResourceCPU), memoryAnnotation: spell(pod, s.container, corev1.ResourceMemory),
	}
	if config.Mounts, err = w.volumes.Mounts(pod, run); err != nil {
		return nil, err
	}
	w.resources.Equip(pod, s.container, config)
	if config.Devices, err = w.volumes.Devices(s.container); err != nil {
		return nil, err
	}
	if err := w.devices.Equip(ctx, pod, s.container, config); err != nil {
		return nil, err
	}
	return config, os.MkdirAll(filepath.Dir(w.logPath(pod, s.container.Name, s.attempt)), 0o755)
}
