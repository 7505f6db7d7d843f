package runtime

import (
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// BuiltIn is the runtime handler that a sandbox gets if it names none.
const BuiltIn = "proa"

func (r *Runtime) describeHandlers() (handlers []*cri.RuntimeHandler) {
	for _, name := range []string{"", BuiltIn} {
		handlers = append(handlers, &cri.RuntimeHandler{Name: name, Features: &cri.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: true}})
	}
	return handlers
}
