package inject

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// overrides are the containers that the pod's author wrote under the names of added ones.
type overrides struct {
	Containers     []corev1.Container `json:"containers,omitempty"`
	InitContainers []corev1.Container `json:"initContainers,omitempty"`
}

func isAdded(c corev1.Container) bool {
	return c.Name == ProxyContainer || c.Name == InitContainer || c.Name == ValidationContainer
}

// undo takes out what an injection put in, be it ours or Istio's.
func undo(pod *corev1.Pod) error {
	text, marked := pod.Annotations[statusAnnotation]
	if !marked && !Has(pod) && !IsGateway(pod) {
		return nil
	}
	spec, added := &pod.Spec, record{}
	if marked && json.Unmarshal([]byte(text), &added) != nil {
		return fmt.Errorf("the annotation %s is not as injection wrote it; remove it", statusAnnotation)
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if c.Name != ProxyContainer {
			continue
		}
		if err := restoreProbes(spec, &c); err != nil {
			return err
		}
		restoreScrape(pod, &c)
	}
	var written overrides
	if text, ok := pod.Annotations[overridesAnnotation]; ok {
		if err := json.Unmarshal([]byte(text), &written); err != nil {
			return fmt.Errorf("the annotation %s: %w", overridesAnnotation, err)
		}
	}
	// One that still asks for its image was written by the author, next to a copied annotation.
	injected := func(c corev1.Container) bool { return isAdded(c) && c.Image != autoImage }
	spec.InitContainers = append(slices.DeleteFunc(spec.InitContainers, injected), written.InitContainers...)
	spec.Containers = append(slices.DeleteFunc(spec.Containers, injected), written.Containers...)
	takeRelay(spec)
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Name == credentialsVolume || slices.Contains(added.Volumes, v.Name)
	})
	delete(pod.Annotations, overridesAnnotation)
	return nil
}

// takeWritten removes the overrides from the pod, and keeps them in an annotation for undo.
func (in *injection) takeWritten() []corev1.Container {
	spec := &in.pod.Spec
	only := func(all []corev1.Container) []corev1.Container {
		return slices.DeleteFunc(slices.Clone(all), func(c corev1.Container) bool { return !isAdded(c) })
	}
	written := overrides{only(spec.Containers), only(spec.InitContainers)}
	spec.Containers, spec.InitContainers = slices.DeleteFunc(spec.Containers, isAdded), slices.DeleteFunc(spec.InitContainers, isAdded)
	all := slices.Concat(written.Containers, written.InitContainers)
	if len(all) > 0 {
		in.pod.Annotations[overridesAnnotation] = encode(written)
	}
	return all
}

// override merges what the author wrote into an added container, but for what the mesh depends on.
func override(c *corev1.Container, written []corev1.Container) error {
	for _, own := range written {
		if own.Name != c.Name {
			continue
		}
		if own.Command, own.Args, own.RestartPolicy = nil, nil, nil; own.Image == autoImage {
			own.Image, own.ImagePullPolicy = "", "" // The API has chosen that policy for a name without a tag.
		}
		if runsProgram(own.Lifecycle) {
			own.Lifecycle = nil
		}
		if len(own.Resources.Limits)+len(own.Resources.Requests) > 0 {
			c.Resources = corev1.ResourceRequirements{}
		}
		merged, err := strategicpatch.StrategicMergePatch([]byte(encode(c)), []byte(encode(own)), c)
		var result corev1.Container
		if err == nil {
			err = json.Unmarshal(merged, &result)
		}
		if err != nil {
			return fmt.Errorf("merge the container %s: %w", c.Name, err)
		}
		for _, probe := range []struct{ merged, own *corev1.Probe }{{result.StartupProbe, own.StartupProbe}, {result.ReadinessProbe, own.ReadinessProbe}} {
			if probe.own != nil && probe.own.ProbeHandler != (corev1.ProbeHandler{}) {
				probe.merged.ProbeHandler = probe.own.ProbeHandler
			}
		}
		result.SecurityContext.RunAsGroup = c.SecurityContext.RunAsGroup
		*c = result
	}
	return nil
}

// runsProgram reports whether a hook needs one, of which the image has no other than ours.
func runsProgram(hooks *corev1.Lifecycle) bool {
	return hooks != nil && (hooks.PostStart != nil && hooks.PostStart.Exec != nil || hooks.PreStop != nil && hooks.PreStop.Exec != nil)
}
