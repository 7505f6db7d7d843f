package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/machine"
)

// A location is how the user named a cluster.
type location struct{ name, dir string }

// A cluster is a local one, or this machine's part in one.
type cluster interface {
	Kubeconfig() string
	ImageDir() string
	Status(context.Context) (local.Status, error)
}

// locate returns the local cluster, which need not exist.
func (l *location) locate() (*local.Cluster, error) { return local.Locate(l.name, l.dir) }

// enter is local.Cluster.Enter.
func (l *location) enter(making bool) error {
	own, err := l.locate()
	if err != nil {
		return err
	}
	return own.Enter(making)
}

// machine returns this machine's own node if that is what the user means, or
// else nil. A local cluster comes first, and a name is always one's.
func (l *location) machine() (*machine.Machine, error) {
	own, err := l.locate()
	if err != nil || l.name != "" || !errors.Is(own.Load(), local.ErrNoCluster) {
		return nil, err
	}
	if l.dir == "" && os.Geteuid() != 0 { // who may neither read it nor mean it
		found, _ := machine.Find("")
		return found, nil
	}
	return machine.Find(l.dir)
}

// load returns a cluster that exists.
func (l *location) load() (cluster, error) {
	if found, err := l.machine(); found != nil || err != nil {
		return found, err
	}
	own, err := l.locate()
	if err != nil {
		return nil, err
	}
	return own, own.Load()
}

// kubeconfig returns the path of the administrator's.
func (l *location) kubeconfig() (string, error) {
	found, err := l.load()
	if err != nil {
		return "", err
	}
	if m, ok := found.(*machine.Machine); ok && !m.IsServer() {
		return "", errors.New("this machine is an agent, which has no administrator's kubeconfig; run this command on a server")
	}
	return found.Kubeconfig(), nil
}

func (l *location) admin() (*join.Admin, error) {
	path, err := l.kubeconfig()
	if err != nil {
		return nil, err
	}
	return join.NewAdmin(path)
}

// asAdmin returns a command's body that acts as the cluster's administrator.
func (l *location) asAdmin(do func(*cobra.Command, *join.Admin, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		admin, err := l.admin()
		if err != nil {
			return err
		}
		return do(cmd, admin, args)
	}
}
