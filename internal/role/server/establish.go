package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
)

// Authority returns the cluster's authority in a server's data directory, making it first if need be.
func Authority(dataDir string) (*pki.Authority, error) {
	if _, gone := os.Stat(filepath.Join(dataDir, "pki", "ca.pem")); gone != nil {
		if _, err := os.Stat(filepath.Join(dataDir, join.StateFile)); err == nil {
			return nil, fmt.Errorf("the cluster's keys are gone; restore them from a backup or from another server: %w", gone)
		}
	}
	return pki.LoadOrCreateAuthority(filepath.Join(dataDir, "pki"), "ca")
}

// establish returns the server's state: the one that it has, or else that of the
// cluster which it joins or begins.
func (c *Config) establish(ctx context.Context, log *slog.Logger) (*join.State, error) {
	state, err := c.Node.Remember(node.ServerRole, c.Joining)
	switch {
	case err != nil:
		return nil, err
	case state != nil:
		_, err = Authority(c.Node.DataDir)
	case len(c.Joining.Servers) > 0:
		state, err = c.Node.Join(ctx, c.Joining, join.Request{Server: true, External: c.external()}, log)
	default:
		state, err = c.found()
	}
	if err != nil {
		return nil, err
	}
	if err := c.agreesWith(state); err != nil || !c.ExpectPeers || state.Store != join.Lone {
		return state, err
	}
	return state, state.Update(func() { state.Store = join.Embedded })
}

func (c *Config) external() bool { return len(c.Etcd.Endpoints) > 0 }

func (c *Config) found() (*join.State, error) {
	if _, err := c.Joining.Token(); !errors.Is(err, node.ErrNoToken) {
		return nil, errors.New("a token is for joining a cluster; name one of its servers with --server")
	}
	ranges, err := c.Ranges.Complete(c.Node.IPs)
	if err != nil {
		return nil, err
	}
	// The ranges are for good, so they are stored only if the machine can use them.
	if _, err := (join.Addresses{Ranges: ranges, Given: c.Node.IPs}).Find(); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(c.Node.DataDir, "etcd")); err == nil && c.external() {
		return nil, errEmbedded
	}
	shares, sharesErr := ranges.Allocate(nil)
	ca, caErr := Authority(c.Node.DataDir)
	if err := errors.Join(sharesErr, caErr); err != nil {
		return nil, err
	}
	state := join.NewState(c.Node.DataDir, c.Node.Name)
	return state, state.Update(func() {
		state.Ranges, state.PodCIDRs, state.Authority, state.Store = ranges, shares, string(ca.CertPEM()), join.Lone
		if c.external() {
			state.Store = join.External
		}
	})
}

var (
	errEmbedded = join.Refusal("this cluster keeps its objects in its embedded etcd; leave out --etcd-endpoints")
	errExternal = join.Refusal("this cluster keeps its objects in an external etcd; name it with --etcd-endpoints")
)

// agreesWith refuses flags that would change what was settled when the cluster began.
func (c *Config) agreesWith(state *join.State) error {
	switch {
	case len(c.Ranges.Pods) > 0 && !slices.Equal(c.Ranges.Pods, state.Ranges.Pods):
		return fmt.Errorf("the cluster's pods have %s, which cannot change; leave out --cluster-cidr", state.Ranges.Pods)
	case len(c.Ranges.Services) > 0 && !slices.Equal(c.Ranges.Services, state.Ranges.Services):
		return fmt.Errorf("the cluster's Services have %s, which cannot change; leave out --service-cidr", state.Ranges.Services)
	}
	return checkStore(state.Store, c.external())
}

func checkStore(store string, external bool) error {
	switch {
	case external && store != join.External:
		return errEmbedded
	case !external && store == join.External:
		return errExternal
	}
	return nil
}
