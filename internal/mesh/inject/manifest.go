package inject

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/textfile"
)

const largestManifest = 64 << 20

// fields are an object as it was written, with what this program does not know of it.
type fields = map[string]any

// templatePaths say where each kind has its pod.
var templatePaths = map[string][]string{
	"Pod": {}, "PodTemplate": {"template"}, "CronJob": {"spec", "jobTemplate", "spec", "template"},
	"Deployment": inSpec, "ReplicaSet": inSpec, "StatefulSet": inSpec, "DaemonSet": inSpec, "Job": inSpec, "ReplicationController": inSpec,
	"DeploymentConfig": inSpec, "Rollout": inSpec,
}

var inSpec = []string{"spec", "template"}

// Manifests injects the pods and templates of a YAML or JSON file, and returns all its objects as YAML.
func Manifests(file io.Reader, settings Settings, config *Config) (output []byte, warnings []string, _ error) {
	text, err := textfile.ReadAll(file, largestManifest)
	if err != nil {
		return nil, nil, err
	}
	var documents [][]byte
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for {
		var raw json.RawMessage
		var object fields
		if err = decoder.Decode(&raw); errors.Is(err, io.EOF) {
			break
		} else if err == nil && (len(raw) == 0 || string(raw) == "null") {
			continue
		} else if err == nil && utiljson.Unmarshal(raw, &object) != nil {
			err = errors.New("it is not a Kubernetes object")
		}
		var more []string
		if err == nil {
			more, err = editObject(object, "", settings, config)
		}
		if err == nil {
			raw, err = yaml.Marshal(object)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("object %d: %w", len(documents)+1, err)
		}
		documents, warnings = append(documents, raw), append(warnings, more...)
	}
	if len(documents) == 0 {
		return nil, nil, errors.New("it holds no objects")
	}
	return bytes.Join(documents, []byte("---\n")), warnings, nil
}

// editObject takes the kind that a list such as PodList implies for its items.
func editObject(object fields, implied string, settings Settings, config *Config) (warnings []string, err error) {
	meta := unstructured.Unstructured{Object: object}
	kind := cmp.Or(meta.GetKind(), implied)
	if kind == "" {
		return nil, errors.New("it has no kind")
	}
	if of, isList := strings.CutSuffix(kind, "List"); isList && meta.IsList() {
		err = meta.EachListItem(func(item runtime.Object) error {
			more, err := editObject(item.(*unstructured.Unstructured).Object, of, settings, config)
			warnings = append(warnings, more...)
			return err
		})
		return warnings, err
	}
	name := kind + " " + cmp.Or(meta.GetName(), meta.GetGenerateName())
	path, known := templatePaths[kind]
	if !known {
		if _, found, _ := unstructured.NestedFieldNoCopy(object, "spec", "template", "spec", "containers"); found {
			return []string{name + ": it gets no sidecar, since its kind is not known; label its namespace instead"}, nil
		}
		return nil, nil
	}
	found, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	template, ok := found.(fields)
	if !ok {
		return []string{fmt.Sprintf("%s: it gets no sidecar, since it has no %s", name, strings.Join(path, "."))}, nil
	}
	_, warnings, err = edit(template, meta.GetNamespace(), settings, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for i := range warnings {
		warnings[i] = name + ": " + warnings[i]
	}
	return warnings, nil
}

// edit injects a pod or a template in place, if it is wanted. It applies only
// the difference, so that fields of a newer Kubernetes survive.
func edit(object fields, namespace string, settings Settings, config *Config) (changed bool, warnings []string, _ error) {
	template, err := templateOf(object)
	if err != nil {
		return false, nil, err
	}
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	if wanted, warning := config.Wants(pod, namespace); warning != "" {
		return false, []string{warning}, nil
	} else if !wanted {
		return false, nil, nil
	}
	warnings = Warnings(template)
	before, err := fieldsOf(pod)
	if err == nil {
		err = Pod(pod, settings, config)
	}
	if err != nil {
		return false, nil, err
	}
	after, err := fieldsOf(pod)
	if err != nil {
		return false, nil, err
	}
	patch, err := strategicpatch.CreateTwoWayMergeMapPatch(before, after, template)
	if err != nil {
		return false, nil, err
	}
	dropNulls(object)
	merged, err := strategicpatch.StrategicMergeMapPatch(object, patch, template)
	maps.Copy(object, merged)
	return len(patch) > 0, warnings, err
}

// dropNulls removes what templates leave of empty lists, into which nothing can be merged.
func dropNulls(object fields) {
	for key, value := range object {
		switch value := value.(type) {
		case nil:
			delete(object, key)
		case fields:
			if key != "labels" && key != "annotations" {
				dropNulls(value)
			}
		case []any:
			for _, item := range value {
				if item, ok := item.(fields); ok {
					dropNulls(item)
				}
			}
		}
	}
}

// templateOf reads a pod or a template.
func templateOf(object fields) (*corev1.PodTemplateSpec, error) {
	template := &corev1.PodTemplateSpec{}
	return template, utiljson.Unmarshal([]byte(encode(object)), template)
}

func fieldsOf(pod *corev1.Pod) (fields, error) {
	return runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
}
