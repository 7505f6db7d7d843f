package podspec

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// Warnings names what is valid in a spec, which is at the given path, and almost
// surely a mistake.
func Warnings(path string, spec *corev1.PodSpec) (warnings []string) {
	warn := func(f check.Field, format, value string) {
		warnings = append(warnings, f.Path().String()+": "+fmt.Sprintf(format, value))
	}
	for at, c := range Places(check.Field{}.At(path), spec) {
		for side, list := range map[string]corev1.ResourceList{"limits": c.Resources.Limits, "requests": c.Resources.Requests} {
			for _, name := range []corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
				if bytes := list[name]; bytes.MilliValue()%1000 != 0 {
					warn(at.At("resources", side).Key(string(name)), "fractional byte value %q is invalid, must be an integer", bytes.String())
				}
			}
		}
		defined := map[string]bool{}
		for at, env := range check.Each(at.At("env"), c.Env) {
			if defined[env.Name] {
				warn(at, "hides previous definition of %q, which may be dropped when using apply", env.Name)
			}
			defined[env.Name] = true
		}
	}
	return warnings
}
