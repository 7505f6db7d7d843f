package server

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/admit"
	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/node/image"
)

// Injection describes a proa cluster. Its pods pull always, so that they follow the node's binary.
var Injection = inject.Settings{Image: image.BuiltIn, PullPolicy: corev1.PullAlways, NodeCaptures: true}

// injector gives sidecars to the pods that ask for them.
func injector() admit.Injector {
	var parser inject.Parser
	return admit.Injector{Namespace: wire.RootNamespace, Inject: func(pod *corev1.Pod, in *corev1.Namespace, settings []*corev1.ConfigMap) (bool, string, error) {
		data := func(name string) map[string]string {
			for _, configMap := range settings {
				if configMap.Name == name {
					return configMap.Data
				}
			}
			return nil
		}
		config := parser.Parse(data(inject.ConfigMap), data(inject.MeshConfigMap))
		chosen, warning := config.Choose(pod, in)
		if chosen {
			if err := inject.Pod(pod, Injection, config); err != nil {
				return false, "", fmt.Errorf("inject a sidecar: %w", err)
			}
		}
		return chosen, warning, nil
	}}
}
