package join

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/textfile"
)

const (
	// StateFile is what a machine remembers of its cluster, in its data directory.
	StateFile = "node.json"
	// KeyFile is the node's private key.
	KeyFile = "node.key"
	// StagingDir is where a snapshot is made ready, before anything else is touched.
	StagingDir = ".restoring"
	// format is the version of the data directory's layout and content.
	format = 1
)

// The stores that a server may have.
const (
	Lone     = "lone"     // an embedded member that has never had peers
	Embedded = "embedded" // one that may have
	External = "external"
)

// State is all that a node needs in order to start while no server answers.
type State struct {
	Format    int            `json:"format"`
	Name      string         `json:"name"`
	Ranges    Ranges         `json:"ranges"`
	PodCIDRs  []netip.Prefix `json:"podCIDRs"`
	Authority string         `json:"authority"` // PEM
	// Store is empty on an agent.
	Store string `json:"store,omitempty"`
	// Joined is false on the server that began the cluster.
	Joined bool `json:"joined,omitzero"`

	// These change while the node runs, through Update.
	Certificate []byte   `json:"certificate,omitempty"` // DER
	Servers     []string `json:"servers,omitempty"`     // as HOST:PORT

	dir string
	mu  sync.Mutex
}

// NewState returns a state that is not yet on disk.
func NewState(dir, name string) *State { return &State{Format: format, Name: name, dir: dir} }

// LoadState returns the state in a data directory, or nil if there is none.
func LoadState(dir string) (*State, error) {
	path := filepath.Join(dir, StateFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s belongs to root; run this command with sudo", dir)
	case err != nil:
		return nil, err
	}
	s := &State{dir: dir}
	if err := json.Unmarshal(textfile.Clean(data), s); s.Format > format {
		return nil, fmt.Errorf("%s has format %d, and this proa reads only up to %d; use a newer proa", dir, s.Format, format)
	} else if err != nil || s.Format < 1 || s.Name == "" || len(s.PodCIDRs) == 0 || len(s.Ranges.Pods) != len(s.PodCIDRs) || len(s.Ranges.Services) != len(s.PodCIDRs) {
		return nil, fmt.Errorf("%s is damaged (%w); restore it from a backup", path, cmp.Or(err, errors.New("no format, name or ranges")))
	}
	return s, nil
}

// Claim makes a folder a data directory, unless it holds other people's files.
// One with a cluster's authority in it is a data directory already.
func Claim(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("make the data directory: %w", err)
	}
	entries, err := os.ReadDir(dir)
	if _, missing := os.Stat(filepath.Join(dir, "pki", "ca.pem")); err != nil || missing == nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if !slices.Contains([]string{KeyFile, StagingDir, "config", "config.yaml", "front-proxy-ca.pem", "images", "lost+found", "token"}, name) && !strings.HasPrefix(name, ".node.") {
			return fmt.Errorf("%s holds other files, such as %q; choose a new or empty folder with --data-dir", dir, name)
		}
	}
	return nil
}

// Update changes the state, and has it on disk when it returns nil.
func (s *State) Update(change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(s.dir, StateFile), append(data, '\n'), 0o600)
}
