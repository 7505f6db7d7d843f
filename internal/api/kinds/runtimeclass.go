package kinds

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func runtimeClasses() row {
	return kind[*nodev1.RuntimeClass]{
		Plural: "runtimeclasses", ClusterScoped: true, CreateOnUpdate: true, VersionRequired: true,
		Validate: validateRuntimeClass,
		ValidateUpdate: func(f check.Field, c, old *nodev1.RuntimeClass) {
			check.Immutable(f.At("handler"), c.Handler, old.Handler)
		},
		Columns: columns(text("Handler", func(c *nodev1.RuntimeClass) string { return c.Handler })),
	}
}

func validateRuntimeClass(f check.Field, c *nodev1.RuntimeClass) {
	f.At("handler").Must(c.Handler, check.DNSLabel)
	if c.Overhead != nil {
		podspec.ValidateOverhead(f.At("overhead"), c.Overhead.PodFixed)
	}
	if c.Scheduling == nil {
		return
	}
	f.At("scheduling", "nodeSelector").Labels(c.Scheduling.NodeSelector)
	seen := check.Seen[corev1.Toleration]{}
	for at, t := range check.Each(f.At("scheduling", "tolerations"), c.Scheduling.Tolerations) {
		podspec.ValidateToleration(at, *t)
		seen.Once(at, corev1.Toleration{Key: t.Key, Operator: t.Operator, Value: t.Value, Effect: t.Effect})
	}
}
