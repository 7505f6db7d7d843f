// Package launch turns a fresh copy of this program into a container's process.
//
// It runs as the container-init role, in one of a few modes. Mostly it becomes a
// container's first process, runs a command in a container that exists, or is
// process 1 of a pod that shares its PID namespace. users.go has the detour that
// a user namespace takes, and oci.go the way through another runtime.
//
// Namespaces, credentials, seccomp filters and v1 cgroups belong to threads, so
// one locked thread acquires them all, and then execs or forks. By then the
// process holds no descriptor of the host's but its streams, and was itself
// started from a read-only mount, so /proc/PID/exe cannot be written through.
//
// Import little here: every import delays the moment when the role takes over.
// path/filepath alone, which much else imports, would let all of protobuf go first.
package launch

import (
	"encoding/base64"
	"errors"
	"path"
	"strings"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/wire"
)

// Files in a container's run directory.
const (
	specFile    = "spec.json"
	processFile = "process.json" // Spec.Process with its user resolved, for later commands
)

// Spec says how to build a container.
type Spec struct {
	Layers     []string // lowest first
	Scratch    string   // a folder to make, for what the container writes
	Namespaces []string // files of the network, IPC and UTS namespaces to join
	Cgroup     cgroup.Group

	Mounts        []Mount // in order
	Devices       []Device
	Hooks         []Hook
	Privileged    bool // /sys and the cgroup can be written
	Rootless      bool // the node is root only in a user namespace
	ReadOnlyRoot  bool
	Writable      []string // folders of the root, even if that is read-only; parents first
	MaskedPaths   []string
	ReadOnlyPaths []string

	MountLabel string // SELinux

	User    User
	Process Process
	OwnPIDs bool // in a user namespace, the PID namespace is made late, and not by the keeper
	OCI     *OCIRuntime
}

// Mount binds a file or folder of the host, or of an image.
type Mount struct {
	Source, Destination string
	FromImage           bool // Source is a path in Layers
	Layers              []string
	Mapped              bool   // its files' owners are seen through the user namespace
	Attributes          uint64 // MOUNT_ATTR_NOEXEC and the like
	ReadOnly            bool
	Recursive           bool   // ReadOnly covers the mounts below Source too
	Propagation         uint64 // MS_PRIVATE, MS_SLAVE or MS_SHARED
}

// Device is a node to make in the container.
type Device struct {
	Path     string
	Mode     uint32 // type and permissions
	Number   uint64
	UID, GID uint32
}

// Process is a program and what confines it.
type Process struct {
	Args, Env Strings
	Dir       string
	TTY       bool

	Identity     Identity // resolved from Spec.User
	Capabilities uint64
	Ambient      uint64
	NoNewPrivs   bool
	Seccomp      []byte // struct sock_filter, repeated
	OOMScoreAdj  int
	AppArmor     string // a profile's name
	SELinux      string // a label
	Users        *UserNamespace
	// Feigning is set where there is no user but root. It is a filter by which a change of user seems to succeed.
	Feigning []byte
}

// Save leaves the spec in a container's run directory.
func (s Spec) Save(dir string) error { return wire.Save(path.Join(dir, specFile), s) }

// ReadIdentity returns who the container in a run directory was started as.
func ReadIdentity(dir string) (Identity, error) {
	p, err := wire.Load[struct{ Identity Identity }](path.Join(dir, processFile))
	return p.Identity, err
}

// Written returns the folder with what a container has written to its root.
func Written(scratch string) string { return path.Join(scratch, "upper") }

// Strings survive JSON even if they are not UTF-8, as a Secret in the environment may not be.
type Strings []string

// MarshalText ends each string with a NUL, and encodes the whole in base64.
func (s Strings) MarshalText() ([]byte, error) {
	var joined []byte
	for _, text := range s {
		if strings.IndexByte(text, 0) >= 0 {
			return nil, errors.New("an argument or variable contains a NUL byte")
		}
		joined = append(append(joined, text...), 0)
	}
	return base64.StdEncoding.AppendEncode(nil, joined), nil
}

// UnmarshalText undoes MarshalText.
func (s *Strings) UnmarshalText(text []byte) error {
	joined, err := base64.StdEncoding.AppendDecode(nil, text)
	parts := strings.Split(string(joined), "\x00")
	*s = parts[:len(parts)-1]
	return err
}
