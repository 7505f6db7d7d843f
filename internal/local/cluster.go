// Package local runs a cluster on one machine, and leaves the machine alone.
//
// A node is the ordinary server or agent role in network and mount namespaces of its own.
// Only the cluster's processes hold those namespaces, so the host gains no mount,
// and a cluster can be found again from any mount namespace. Its data directory:
//
//	cluster.json     the format version, and what was chosen at creation
//	kubeconfig       the administrator's
//	config.yaml      the options of every node, if any
//	relay.log
//	images/          shared by all nodes
//	nodes/NAME/lib   the node's /var/lib
//	nodes/NAME/log   the node's /var/log
//	run              while it is up, a link to a folder in memory:
//	run/relay          the relay's lock and socket
//	run/NAME           the node's /run
package local

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/rootless"
	"cluster.local/proa/internal/textfile"
)

const (
	// Home holds the clusters that are not given a data directory.
	Home = "/var/lib/proa-local"
	// format is the version of the data directory's layout and content.
	format     = 2
	recordFile = "cluster.json"
)

// ErrNoCluster reports that a data directory holds no cluster.
var ErrNoCluster = errors.New("there is no cluster")

// A Cluster is a data directory, which need not hold anything yet.
type Cluster struct {
	Dir string
	record
	launched []*daemon.Launch // by this command
}

type record struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// ID tells this cluster's link and cgroups from those of its namesakes.
	ID      string `json:"id"`
	APIOnly bool   `json:"apiOnly,omitzero"`
	// Rootless says that an ordinary user made it, in a user namespace.
	Rootless bool `json:"rootless,omitzero"`
	// Nodes begin with a server. Format 1 had only that one.
	Nodes    []member `json:"nodes"`
	IPFamily IPFamily `json:"ipFamily,omitempty"`
	// SimulatedNodes is how many it has beside the real ones.
	SimulatedNodes uint16 `json:"simulatedNodes,omitzero"`
	// ExternalCloud gives every node --cloud-provider external.
	ExternalCloud bool `json:"externalCloud,omitzero"`
	// What it had when it last ran, and gets again if they are free.
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	APIPort uint16       `json:"apiPort,omitzero"`
}

// Locate returns the cluster with a name or a data directory. Either may be empty.
func Locate(name, dir string) (*Cluster, error) {
	if problems := validation.IsDNS1123Label(name); name != "" && len(problems) > 0 {
		return nil, fmt.Errorf("%q cannot name a cluster; use at most 63 lower-case letters, digits and inner dashes", name)
	}
	if dir == "" {
		dir = defaultDir(cmp.Or(name, "default"))
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return &Cluster{Dir: dir, record: record{Name: cmp.Or(name, filepath.Base(dir))}}, nil
}

// defaultDir is in Home for root. Other users have a home of their own for
// API-only clusters, and see root's cluster unless they have a namesake.
func defaultDir(name string) string {
	roots, own := filepath.Join(Home, name), filepath.Join(home(), name)
	if exists(roots) && !exists(own) {
		return roots
	}
	return own
}

func home() string {
	own, err := os.UserHomeDir()
	if os.Geteuid() == 0 && !rootless.Active() || err != nil {
		return Home
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(own, ".local", "state")), "proa")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (c *Cluster) path(parts ...string) string {
	return filepath.Join(c.Dir, filepath.Join(parts...))
}

// Kubeconfig is the path of the administrator's kubeconfig.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// ImageDir is the folder of the cluster's images.
func (c *Cluster) ImageDir() string { return c.path("images") }

// Load reads the cluster's record.
func (c *Cluster) Load() error {
	data, err := os.ReadFile(c.path(recordFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w in %s; `proa up` creates one", ErrNoCluster, c.Dir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s belongs to root; run this command with sudo", c.Dir)
	case err != nil:
		return err
	}
	var stored record
	if err := json.Unmarshal(textfile.Clean(data), &stored); stored.Format > format {
		return fmt.Errorf("%s has format %d, and this proa reads only up to %d; use a newer proa", c.Dir, stored.Format, format)
	} else if err != nil || stored.Format < 1 || len(validation.IsDNS1123Label(stored.ID)) > 0 {
		return fmt.Errorf("%s is damaged (%w); restore it from a backup", c.path(recordFile), cmp.Or(err, errors.New("no format or id")))
	}
	if len(stored.Nodes) == 0 {
		stored.Nodes = []member{{1, true}}
	}
	c.record = stored
	return nil
}

func (c *Cluster) checkEmpty() error {
	entries, err := os.ReadDir(c.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != "lost+found" && name != stagingDir && !strings.HasPrefix(name, "."+recordFile) {
			return fmt.Errorf("%s holds other files, such as %q; choose a new or empty folder with --data-dir", c.Dir, name)
		}
	}
	return nil
}

// create begins a new cluster, in a folder that holds nothing else.
func (c *Cluster) create(options Options) error {
	if err := c.checkEmpty(); err != nil {
		return err
	}
	if c.Rootless = rootless.Active(); c.Rootless {
		for _, limit := range rootlessLimits() {
			options.Progress(limit)
		}
	}
	c.ID, c.APIOnly, c.IPFamily, c.Nodes = rand.String(10), options.APIOnly, options.IPFamily, []member{{1, true}}
	c.ExternalCloud = options.ExternalCloud
	return c.save()
}

func (c *Cluster) save() error {
	c.Format = format
	data, err := json.MarshalIndent(c.record, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(c.path(recordFile), append(data, '\n'), 0o644)
}

// hold loads a cluster that the caller may change, once no other command is changing it.
func (c *Cluster) hold() (release func(), err error) {
	if err := c.Load(); err != nil {
		return nil, err
	} else if err := c.checkOwner(); err != nil {
		return nil, err
	} else if release, err = lock(c.Dir); err != nil {
		return nil, err
	}
	if err := c.Load(); err != nil { // again, as another command may have run meanwhile
		release()
		return nil, err
	}
	return release, nil
}

// lock waits until no other command is changing what is in a folder.
func lock(path string) (unlock func(), err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		dir.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() { dir.Close() }, nil
}
