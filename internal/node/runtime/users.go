package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/launch"
)

// ownUsers returns the user namespace that options ask for, or nil for the node's.
func ownUsers(options *cri.NamespaceOption) *cri.UserNamespace {
	if users := options.GetUsernsOptions(); users.GetMode() != cri.NamespaceMode_NODE {
		return users
	}
	return nil
}

func (s *sandbox) users() *cri.UserNamespace { return ownUsers(s.options()) }

// root returns the user and group that the pod's root is on the node.
func (s *sandbox) root() (uid, gid int) {
	if users := s.users(); users != nil {
		return int(users.Uids[0].HostId), int(users.Gids[0].HostId)
	}
	return 0, 0
}

func (s *sandbox) validateUsers() error {
	users := s.users()
	if users == nil {
		if asked := s.options().GetUsernsOptions(); len(asked.GetUids())+len(asked.GetGids()) > 0 {
			return errors.New("the node's user namespace cannot be given mappings")
		}
		return nil
	}
	if users.Mode != cri.NamespaceMode_POD {
		return fmt.Errorf("a user namespace is the pod's or the node's, and not %s", users.Mode)
	}
	for _, ranges := range [][]*cri.IDMapping{users.Uids, users.Gids} {
		if len(ranges) != 1 || ranges[0].ContainerId != 0 || ranges[0].HostId == 0 || ranges[0].Length == 0 {
			return errors.New("a user namespace needs one range of users and one of groups, each from 0 in the pod and from above 0 on the node")
		}
	}
	if s.hostNetwork() || s.hostIPC() || s.options().GetPid() == cri.NamespaceMode_NODE {
		return errors.New("a pod with a user namespace cannot share the node's network, IPC or PID namespace")
	}
	return nil
}

// makeOwnedNamespaces makes the pod's namespaces together with its user namespace,
// which then owns them. That takes a process, for a moment.
func (s *sandbox) makeOwnedNamespaces() error {
	idMap := func(m *cri.IDMapping) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{HostID: int(m.HostId), Size: int(m.Length)}}
	}
	names, flags := s.namespaces()
	child, err := launch.Start(launch.Options{
		Program: "/proc/self/exe", Mode: launch.Vacant, Dir: s.dir, Clone: uintptr(flags) | unix.CLONE_NEWUSER,
		UIDs: idMap(s.users().Uids[0]), GIDs: idMap(s.users().Gids[0]),
	})
	if err != nil {
		return fmt.Errorf("make a user namespace, of which the sysctl user.max_user_namespaces must allow more: %w", err)
	}
	defer child.Close()
	err = s.pin("/proc/"+strconv.Itoa(child.ID.PID), append(names, "user"))
	child.HangUp()
	_, reapErr := child.Reap()
	return errors.Join(err, reapErr)
}

// mapUsers puts a container in its pod's user namespace, if there is one.
func (b *blueprint) mapUsers(s *sandbox, config *cri.ContainerConfig) error {
	users, options := s.users(), config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	if options.GetUsernsOptions() != nil && !proto.Equal(ownUsers(options), users) {
		return errors.New("a container must be in its pod's user namespace")
	}
	same := func(a, b []*cri.IDMapping) bool {
		return slices.EqualFunc(a, b, func(a, b *cri.IDMapping) bool { return proto.Equal(a, b) })
	}
	for _, m := range config.GetMounts() {
		if mapped(m) && (!same(m.UidMappings, users.GetUids()) || !same(m.GidMappings, users.GetGids())) {
			return fmt.Errorf("mount at %s: its ID mappings must be those of the pod's user namespace", m.ContainerPath)
		}
		if users != nil && m.Propagation == cri.MountPropagation_PROPAGATION_BIDIRECTIONAL {
			return fmt.Errorf("mount at %s: mounts cannot propagate out of a user namespace", m.ContainerPath)
		}
	}
	if users == nil {
		return nil
	}
	task := &b.record.Task
	if b.spec.OwnPIDs = task.Clone&unix.CLONE_NEWPID != 0; !b.spec.OwnPIDs && task.PIDOf.PID == 0 {
		return errors.New("a container with a user namespace cannot share the node's PID namespace")
	}
	task.Clone &^= unix.CLONE_NEWPID
	uid, gid := s.root()
	b.spec.Process.Users = &launch.UserNamespace{File: s.path("user"), RootUID: uid, RootGID: gid}
	return nil
}

func mapped(m *cri.Mount) bool { return len(m.GetUidMappings())+len(m.GetGidMappings()) > 0 }
