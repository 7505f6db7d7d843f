package runtime

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
)

// BuiltIn is the runtime handler that a sandbox gets if it names none.
const BuiltIn = "proa"

// signalLimit is how long an OCI runtime may take to pass on a signal.
const signalLimit = 5 * time.Second

func (r *Runtime) handlerNames() []string {
	return append([]string{BuiltIn}, slices.Sorted(maps.Keys(r.cfg.OCIRuntimes))...)
}

func (r *Runtime) describeHandlers() (handlers []*cri.RuntimeHandler) {
	for _, name := range append([]string{""}, r.handlerNames()...) {
		handlers = append(handlers, &cri.RuntimeHandler{
			Name: name, Features: &cri.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: true, UserNamespaces: r.cfg.OCIRuntimes[name] == ""},
		})
	}
	return handlers
}

// chooseHandler fixes the program, if any, that runs a sandbox's containers.
func (r *Runtime) chooseHandler(s *sandbox) error {
	if s.Handler != "" && !slices.Contains(r.handlerNames(), s.Handler) {
		return fmt.Errorf("there is no runtime handler %q; this node has %s, and --oci-runtime adds others", s.Handler, strings.Join(r.handlerNames(), ", "))
	}
	if s.OCIProgram = r.cfg.OCIRuntimes[s.Handler]; s.OCIProgram != "" && s.users() != nil {
		return fmt.Errorf("the runtime handler %q has no user namespaces; only %s does", s.Handler, BuiltIn)
	}
	return nil
}

// cgroupOf names a sandbox's cgroup. Each v1 hierarchy slows a start, and only OCI runtimes use the freezer.
func (r *Runtime) cgroupOf(s *sandbox) cgroup.Group {
	if s.OCIProgram == "" {
		return r.cgroup.Child(s.id).Without("freezer")
	}
	return r.cgroup.Child(s.id)
}

// signal signals a container's first process. That it is gone is no error.
func (c containerRecord) signal(process launch.ProcessID, signal unix.Signal) error {
	if c.OCIProgram == "" {
		return process.Signal(signal)
	}
	if signal == unix.SIGKILL {
		return c.Task.Cgroup.Kill()
	}
	// If the runtime fails or hangs, either the container has just ended, or the kill that follows makes good.
	ctx, cancel := context.WithTimeout(context.Background(), signalLimit)
	defer cancel()
	_ = withoutBlocking(ctx, func() error { return launch.SignalOCI(c.OCIProgram, c.Task.Dir, signal) })
	return nil
}
