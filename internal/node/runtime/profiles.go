package runtime

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/seccomp"
)

const (
	unconfined     = "unconfined"
	runtimeDefault = "runtime/default"
	localPrefix    = "localhost/"

	maxProfile = 4 << 20 // bytes
)

// profileName spells a profile as CRI's older fields do. Those count too, since ignoring them would fail open.
func profileName(profile *cri.SecurityProfile, older string) string {
	switch {
	case profile == nil:
		return older
	case profile.ProfileType == cri.SecurityProfile_Unconfined:
		return unconfined
	case profile.ProfileType == cri.SecurityProfile_RuntimeDefault:
		return runtimeDefault
	}
	return localPrefix + strings.TrimPrefix(profile.LocalhostRef, localPrefix)
}

// filter is a seccomp profile, and what it compiles to.
type filter struct {
	profile *seccomp.Profile
	code    []byte
}

func (r *Runtime) seccompFilter(sc *cri.LinuxContainerSecurityContext, capabilities uint64) (f filter, err error) {
	name := profileName(sc.GetSeccomp(), sc.GetSeccompProfilePath()) //nolint:staticcheck // see profileName
	if file, ok := strings.CutPrefix(name, localPrefix); ok && filepath.IsAbs(file) {
		if f, err = loadFilter(file, capabilities); err != nil {
			return f, fmt.Errorf("cannot load seccomp profile %q: %w", file, err)
		}
		return f, nil
	} else if name == "" || name == unconfined {
		return f, nil
	} else if name != runtimeDefault {
		return f, fmt.Errorf("the seccomp profile %q is neither the default nor an absolute path on the node", name)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, ok := r.filters[capabilities]; ok {
		return known, nil
	}
	if f.profile, err = seccomp.Default(nameCapabilities(capabilities)); err != nil {
		return f, err
	}
	if f.code, err = seccomp.Compile(f.profile); err == nil {
		r.filters[capabilities] = f
	}
	return f, err
}

func loadFilter(path string, capabilities uint64) (f filter, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return f, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxProfile {
		return f, fmt.Errorf("it must be a regular file of at most %d MiB", maxProfile>>20)
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return f, err
	}
	if f.profile, err = seccomp.Parse(text, nameCapabilities(capabilities)); err != nil {
		return f, err
	}
	f.code, err = seccomp.Compile(f.profile)
	return f, err
}
