package staticpod

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/textfile"
	"cluster.local/proa/internal/textfile/yamltext"
)

// parse returns the pods of one file.
func (f *Folder) parse(data []byte) (pods []*corev1.Pod, err error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	documents, err := yamltext.Documents(text)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		var kind metav1.TypeMeta
		if err := yaml.Unmarshal(document, &kind); err != nil {
			return nil, err
		} else if kind.APIVersion != "v1" || kind.Kind != "Pod" {
			return nil, fmt.Errorf("it has apiVersion %q and kind %q, where only a v1 Pod can be", kind.APIVersion, kind.Kind)
		}
		pod := &corev1.Pod{}
		if err := yaml.UnmarshalStrict(document, pod); err != nil {
			return nil, err
		}
		if err := f.adopt(pod); err != nil {
			return nil, fmt.Errorf("pod %q: %w", pod.Name, err)
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

// adopt makes a pod this node's. Its UID follows from what the file says, so a
// change of meaning makes a new pod and a change of layout does not.
func (f *Folder) adopt(pod *corev1.Pod) error {
	if pod.Name == "" {
		return errors.New("metadata.name is required")
	}
	pod.ObjectMeta = metav1.ObjectMeta{
		Name: pod.Name + "-" + f.NodeName, Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), Labels: pod.Labels, Annotations: pod.Annotations,
	}
	pod.Spec.NodeName, pod.Status = f.NodeName, corev1.PodStatus{}
	written, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(written)
	pod.UID = types.UID(fmt.Sprintf("%x", sum[:16]))
	pod.Annotations = labels.Merge(pod.Annotations, labels.Set{podspec.SourceAnnotation: "file", "kubernetes.io/config.hash": string(pod.UID)})
	// A taint cannot evict it, so its mirror should stay too.
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	if field := apiReference(&pod.Spec); field != "" {
		return fmt.Errorf("a static pod cannot refer to objects in the API, as %s does", field)
	}
	return f.Complete(pod)
}

// apiReference names a field that needs the API, if there is one.
func apiReference(spec *corev1.PodSpec) string {
	switch {
	case spec.ServiceAccountName != "" || spec.DeprecatedServiceAccount != "":
		return "serviceAccountName"
	case len(spec.ImagePullSecrets) > 0:
		return "imagePullSecrets"
	case len(spec.ResourceClaims) > 0:
		return "resourceClaims"
	}
	for _, v := range spec.Volumes {
		downward := v.DownwardAPI != nil || v.Projected != nil &&
			!slices.ContainsFunc(v.Projected.Sources, func(from corev1.VolumeProjection) bool { return from.DownwardAPI == nil })
		if !downward && v.EmptyDir == nil && v.HostPath == nil && v.Image == nil && v.VolumeSource != (corev1.VolumeSource{}) {
			return fmt.Sprintf("the volume %q", v.Name)
		}
	}
	for c := range podspec.Containers(spec) {
		if len(c.EnvFrom) > 0 {
			return "envFrom"
		}
		for _, variable := range c.Env {
			if from := variable.ValueFrom; from != nil && (from.ConfigMapKeyRef != nil || from.SecretKeyRef != nil) {
				return "the variable " + variable.Name
			}
		}
	}
	return ""
}
