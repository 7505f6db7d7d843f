package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/netns"
)

// namespaces returns the sandbox's own namespaces: their names in /proc/PID/ns, and their clone flags.
func (s *sandbox) namespaces() (names []string, flags int) {
	if !s.hostNetwork() {
		names, flags = []string{"net", "uts"}, unix.CLONE_NEWNET|unix.CLONE_NEWUTS
	}
	if !s.hostIPC() {
		names, flags = append(names, "ipc"), flags|unix.CLONE_NEWIPC
	}
	return names, flags
}

func (s *sandbox) namespacePaths() []string {
	paths, _ := s.namespaces()
	for i, name := range paths {
		paths[i] = s.path(name)
	}
	return paths
}

// makeNamespaces makes them on a thread that then ends, leaving bind mounts to hold them.
func (s *sandbox) makeNamespaces() error {
	if s.users() != nil {
		if err := s.makeOwnedNamespaces(); err != nil {
			return err
		}
		return s.inside(s.furnish)
	}
	names, flags := s.namespaces()
	return netns.OnSpareThread(func() error {
		if err := unix.Unshare(flags); err != nil {
			return fmt.Errorf("make namespaces: %w", err)
		}
		if err := s.pin("/proc/thread-self", names); err != nil {
			return err
		}
		return s.furnish()
	})
}

// pin holds some of a process's namespaces open.
func (s *sandbox) pin(process string, names []string) error {
	for _, name := range names {
		if err := unix.Mknod(s.path(name), unix.S_IFREG|0o400, 0); err != nil {
			return fmt.Errorf("make %s: %w", s.path(name), err)
		}
		if err := unix.Mount(process+"/ns/"+name, s.path(name), "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", s.path(name), err)
		}
	}
	return nil
}

// furnish sets up the new namespaces of the calling thread.
func (s *sandbox) furnish() error {
	if s.hostNetwork() {
		return nil
	}
	if name := s.Config.GetHostname(); name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("set the host name %q, which may have at most 64 bytes: %w", name, err)
		}
	}
	// As under containerd, any user may ping and listen on any port.
	return s.setSysctls(map[string]string{"net.ipv4.ip_unprivileged_port_start": "0", pingGroups: "0 2147483647"})
}

// inside runs f on a thread in the pod's namespaces, other than its user namespace.
func (s *sandbox) inside(f func() error) error {
	return netns.OnSpareThread(func() error {
		for _, path := range s.namespacePaths() {
			ns, err := os.Open(path)
			if err != nil {
				return err
			}
			if err := errors.Join(unix.Setns(int(ns.Fd()), 0), ns.Close()); err != nil {
				return fmt.Errorf("join namespace %s: %w", path, err)
			}
		}
		return f()
	})
}

// makeFiles makes what the pod's containers share in /etc and /dev.
func (s *sandbox) makeFiles() error {
	hostname, err := s.hostname()
	if err != nil {
		return err
	}
	resolver, err := resolvConf(s.Config.GetDnsConfig())
	if err != nil {
		return err
	}
	uid, gid := s.root()
	for name, text := range map[string]string{"hostname": hostname + "\n", "resolv.conf": resolver} {
		// Chmod, so that the umask cannot hide them from the container's user.
		if err := errors.Join(os.WriteFile(s.path(name), []byte(text), 0o644), os.Chmod(s.path(name), 0o644), os.Chown(s.path(name), uid, gid)); err != nil {
			return err
		}
	}
	if s.hostIPC() {
		return nil
	}
	if err := os.Mkdir(s.path("shm"), 0o700); err != nil {
		return err
	}
	options := fmt.Sprintf("mode=1777,size=65536k,uid=%d,gid=%d", uid, gid)
	return os.NewSyscallError("mount /dev/shm", unix.Mount("shm", s.path("shm"), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options))
}

func (s *sandbox) hostname() (string, error) {
	if name := s.Config.GetHostname(); name != "" && !s.hostNetwork() {
		return name, nil
	}
	return os.Hostname()
}

// resolvConf renders a DNS configuration. Without one, the pod gets the node's.
func resolvConf(dns *cri.DNSConfig) (string, error) {
	if dns == nil {
		text, err := os.ReadFile("/etc/resolv.conf")
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return string(text), err
	}
	for _, word := range slices.Concat(dns.Searches, dns.Servers, dns.Options) {
		if strings.ContainsAny(word, " \t\r\n") {
			return "", fmt.Errorf("the DNS setting %q contains white space", word)
		}
	}
	var text strings.Builder
	if len(dns.Searches) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(dns.Searches, " "))
	}
	for _, server := range dns.Servers {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(dns.Options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(dns.Options, " "))
	}
	return text.String(), nil
}

// intact reports whether the kernel still has what was made for the sandbox.
func (s *sandbox) intact() bool {
	for _, path := range s.namespacePaths() {
		var stat unix.Statfs_t
		if unix.Statfs(path, &stat) != nil || stat.Type != unix.NSFS_MAGIC {
			return false
		}
	}
	return unix.Access(s.cgroup.Dirs[0].Path, unix.F_OK) == nil
}

func (s *sandbox) unmount() error {
	for _, path := range append(s.namespacePaths(), s.path("user"), s.path("shm")) {
		if err := unix.Unmount(path, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	return nil
}
