package runtime

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/launch"
)

// capabilityNames are in the order of their numbers.
const capabilityNames = `CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP
	LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE
	SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
	SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
	WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`

// defaultCapabilities are those that containerd and Docker give.
const defaultCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE |
	1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_MKNOD | 1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP

// secure sets what confines the container.
func (r *Runtime) secure(b *blueprint, s *sandbox, linux *cri.LinuxContainerConfig) (err error) {
	sc, spec, p := linux.GetSecurityContext(), &b.spec, &b.spec.Process
	if p.AppArmor, err = r.appArmorProfile(sc); err != nil {
		return err
	}
	if p.SELinux, spec.MountLabel, err = r.seLinuxLabels(s, sc); err != nil {
		return err
	}
	spec.Privileged, spec.ReadOnlyRoot, p.NoNewPrivs = sc.GetPrivileged(), sc.GetReadonlyRootfs(), sc.GetNoNewPrivs()
	p.OOMScoreAdj = int(linux.GetResources().GetOomScoreAdj())
	if p.OOMScoreAdj < min(r.host.oomScoreAdj, 0) && r.host.capabilities&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		r.warnOnce("cannot lower the OOM scores of containers without CAP_SYS_RESOURCE")
	}
	if spec.Privileged {
		p.Capabilities = r.host.capabilities
		return nil
	}
	spec.MaskedPaths, spec.ReadOnlyPaths = sc.GetMaskedPaths(), sc.GetReadonlyPaths()
	wanted, ambient, err := renderCapabilities(sc.GetCapabilities(), r.host.capabilities)
	if err != nil {
		return err
	}
	if lacking := wanted &^ r.host.capabilities; lacking != 0 {
		r.warnOnce("cannot give containers what proa itself lacks: " + strings.Join(nameCapabilities(lacking), ", "))
	}
	p.Capabilities = wanted & r.host.capabilities
	p.Ambient = ambient & p.Capabilities
	f, err := r.seccompFilter(sc, p.Capabilities)
	b.seccomp, p.Seccomp = f.profile, f.code
	return err
}

// renderCapabilities applies ALL first and names after it; in each, dropping wins.
func renderCapabilities(changes *cri.Capability, all uint64) (held, ambient uint64, err error) {
	add, addAll, addErr := parseCapabilities(changes.GetAddCapabilities())
	ambient, _, ambientErr := parseCapabilities(changes.GetAddAmbientCapabilities())
	drop, dropAll, dropErr := parseCapabilities(changes.GetDropCapabilities())
	switch {
	case dropAll:
	case addAll:
		held = all
	default:
		held = defaultCapabilities
	}
	return (held | add | ambient) &^ drop, ambient &^ drop, errors.Join(addErr, ambientErr, dropErr)
}

func parseCapabilities(names []string) (set uint64, all bool, err error) {
	for _, name := range names {
		short := strings.TrimPrefix(strings.ToUpper(name), "CAP_")
		if number := slices.Index(strings.Fields(capabilityNames), short); number >= 0 {
			set |= 1 << number
		} else if short == "ALL" {
			all = true
		} else {
			return 0, false, fmt.Errorf("there is no capability %q", name)
		}
	}
	return set, all, nil
}

func nameCapabilities(set uint64) (names []string) {
	for number, name := range strings.Fields(capabilityNames) {
		if set&(1<<number) != 0 {
			names = append(names, "CAP_"+name)
		}
	}
	return names
}

// renderUser takes the image's USER[:GROUP] only if the container names no user.
func renderUser(sc *cri.LinuxContainerSecurityContext, imageUser string) (launch.User, error) {
	u := launch.User{Strict: sc.GetSupplementalGroupsPolicy() == cri.SupplementalGroupsPolicy_Strict}
	switch {
	case sc.GetRunAsUser() != nil:
		u.Name = strconv.FormatInt(sc.GetRunAsUser().GetValue(), 10)
	case sc.GetRunAsUsername() != "":
		u.Name = sc.GetRunAsUsername()
	}
	// A caller that passes on the image's own user has no way to learn its group.
	if name, group, _ := strings.Cut(imageUser, ":"); u.Name == "" || u.Name == name {
		u.Name, u.Group = name, group
	}
	if sc.GetRunAsGroup() != nil {
		if sc.GetRunAsUser() == nil && sc.GetRunAsUsername() == "" {
			return u, errors.New("a container that names its group must name its user")
		}
		u.Group = strconv.FormatInt(sc.GetRunAsGroup().GetValue(), 10)
	}
	for _, gid := range sc.GetSupplementalGroups() {
		if gid < 0 || gid > math.MaxInt32 {
			return u, fmt.Errorf("the supplemental group %d is out of range", gid)
		}
		u.Groups = append(u.Groups, uint32(gid))
	}
	return u, nil
}
