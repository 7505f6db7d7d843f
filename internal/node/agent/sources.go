package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
)

// sources reads what a start needs. It is for the start task alone.
func (w *worker) sources(ctx context.Context, pod *corev1.Pod) podspec.Sources {
	return podspec.Sources{
		ConfigMap: func(name string) (map[string]string, error) {
			return w.recalling(ctx, "configmaps/"+name, func(ctx context.Context) (map[string]string, error) {
				configMap, err := w.client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
				if err != nil {
					return nil, err
				}
				return configMap.Data, nil
			})
		},
		Secret: func(name string) (map[string]string, error) {
			return w.recalling(ctx, "secrets/"+name, func(ctx context.Context) (map[string]string, error) {
				secret, err := w.client.CoreV1().Secrets(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
				if err != nil {
					return nil, err
				}
				data := map[string]string{}
				for key, value := range secret.Data {
					data[key] = string(value)
				}
				return data, nil
			})
		},
		File: func(volume, path string) ([]byte, error) { return w.volumes.ReadFile(pod, volume, path) },
	}
}

// An answer is what the API last said of a ConfigMap or a Secret.
type answer struct {
	data map[string]string
	err  error
}

// recalling asks the API, and gives its last answer again while it is away, so that containers still restart.
func (w *worker) recalling(ctx context.Context, key string, ask func(context.Context) (map[string]string, error)) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	data, err := ask(ctx)
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		w.answers[key] = answer{data, err}
	} else if last, ok := w.answers[key]; ok {
		return last.data, last.err
	}
	return data, err
}

// linkedServices returns those that a pod's variables tell of: the API's, and unless the pod declines, its namespace's.
func linkedServices(all corelisters.ServiceLister, pod *corev1.Pod) (linked []*corev1.Service) {
	if api, err := all.Services(metav1.NamespaceDefault).Get("kubernetes"); err == nil {
		linked = append(linked, api)
	}
	if ptr.Deref(pod.Spec.EnableServiceLinks, true) {
		own, _ := all.Services(pod.Namespace).List(labels.Everything()) // a cache does not fail
		linked = append(linked, own...)
	}
	return linked
}
