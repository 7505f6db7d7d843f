package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/link"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/parts"
	"cluster.local/proa/internal/textfile"
)

// The roles that run a node. A machine has one of them.
const (
	ServerRole = "server"
	AgentRole  = "agent"
)

// Claim makes this process the one that runs the machine's node.
func Claim(role string) (lock *os.File, err error) {
	for _, other := range []string{ServerRole, AgentRole} {
		if pid, err := daemon.Find(RunDir, other); err != nil || pid != 0 {
			return nil, cmp.Or(err, fmt.Errorf("this machine runs a proa %s already, as process %d", other, pid))
		}
	}
	return daemon.Claim(RunDir, role)
}

// Joining is how a machine first finds its cluster.
type Joining struct {
	Servers []string // as HOST:PORT
	// The token, or a file that holds it. That may go once the machine has joined.
	Text, File string
}

// ErrNoToken reports that none was given.
var ErrNoToken = errors.New("joining needs --token or --token-file; `proa token create` on a server makes one")

// Token returns the token.
func (j Joining) Token() (join.Token, error) {
	switch {
	case j.Text != "":
		return join.ParseToken(j.Text)
	case j.File == "":
		return join.Token{}, ErrNoToken
	}
	text, err := textfile.Read(j.File)
	if err != nil {
		return join.Token{}, fmt.Errorf("read the token: %w", err)
	}
	token, err := join.ParseToken(string(text))
	if err != nil {
		return token, fmt.Errorf("%s: %w", j.File, err)
	}
	return token, nil
}

// Remember returns what the data directory knows of its cluster, or nil if it is
// ready for a new one.
func (c *Config) Remember(role string, joining Joining) (*join.State, error) {
	state, err := join.LoadState(c.DataDir)
	if err != nil {
		return nil, err
	}
	if state == nil {
		host, _ := os.Hostname() // or else the check below asks for a name
		c.Name = cmp.Or(c.Name, strings.ToLower(host))
		if err := join.CheckName(c.Name); err != nil {
			return nil, err
		}
		return nil, join.Claim(c.DataDir)
	}
	const remedy = "`proa down --purge` lets the machine begin anew"
	if was := RoleOf(state); was != role {
		return nil, fmt.Errorf("%s belongs to a proa %s; %s", c.DataDir, was, remedy)
	}
	if c.Name != "" && c.Name != state.Name {
		return nil, fmt.Errorf("%s belongs to the node %s, which cannot be renamed; %s", c.DataDir, state.Name, remedy)
	}
	authority, err := pki.ParseCertificate([]byte(state.Authority))
	if token, tokenErr := joining.Token(); err == nil && tokenErr == nil && token.Authority != pki.KeyID(authority) {
		return nil, fmt.Errorf("the token is for another cluster than the one in %s; %s", c.DataDir, remedy)
	}
	return state, nil
}

// RoleOf returns the role of the machine that has a state.
func RoleOf(state *join.State) string {
	if state.Store == "" {
		return AgentRole
	}
	return ServerRole
}

// Join joins a cluster. The request needs no name and no taints.
func (c *Config) Join(ctx context.Context, joining Joining, request join.Request, log *slog.Logger) (*join.State, error) {
	if len(joining.Servers) == 0 {
		return nil, errors.New("this machine is in no cluster yet; name one with --server and --token")
	}
	token, err := joining.Token()
	if err != nil {
		return nil, err
	}
	request.Name, request.Taints = c.Name, c.Pods.agent.FirstTaints()
	return join.Enter(ctx, c.DataDir, joining.Servers, token, request, log)
}

// Adopt completes the configuration from a state and from the machine's addresses.
// If it had to find those, it adds a part that restarts the process when they change.
func (c *Config) Adopt(state *join.State, joining Joining, set *parts.Set) (err error) {
	if last, err := os.Readlink(DataLink); err == nil && last != c.DataDir {
		return fmt.Errorf("this machine may still run the pods of the node in %s; run `proa down --data-dir %[1]s` first", last)
	} else if err := os.Symlink(c.DataDir, DataLink); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	c.Name, c.PodCIDRs, c.ClusterCIDRs, c.ServiceCIDRs = state.Name, state.PodCIDRs, state.Ranges.Pods, state.Ranges.Services
	addresses := join.Addresses{Ranges: state.Ranges, Given: c.IPs, Servers: joining.Servers}
	if c.IPs, err = addresses.Find(); err != nil || len(addresses.Given) == len(c.IPs) {
		return err
	}
	current := c.IPs
	set.Add("addresses", func(ctx context.Context) error {
		changed, err := addresses.AwaitChange(ctx, current)
		if changed != nil {
			return fmt.Errorf("%s has become %s: %w", current, changed, parts.ErrRestart)
		}
		return err
	})
	return nil
}

// Services returns what a wired node does for servers.
func (c *Config) Services(wired Node) link.Services {
	return link.Services{Endpoints: wired.Endpoints, Import: c.Import}
}

// Import adds the images of an archive to the node's.
func (c *Config) Import(ctx context.Context, archive io.Reader) (names []string, err error) {
	images, err := image.Open(c.DataDir+"/images", nil)
	if err != nil {
		return nil, err
	}
	return images.Import(ctx, archive)
}
