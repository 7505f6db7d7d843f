package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/network/relay"
)

var errNoQuorum = errors.New("too few of the cluster's servers are running; start them with `proa node start` or `proa up`")

// bootAPI starts the API alone, in the caller's own namespaces.
func (c *Cluster) bootAPI(ctx context.Context, options Options) error {
	options.Progress("starting the API server")
	listener, err := c.publishAPI(options.APIPort)
	if err != nil {
		return err
	}
	defer listener.Close()
	m := c.Nodes[0]
	if err := errors.Join(c.save(), c.writeKubeconfig()); err != nil {
		return err
	}
	log, err := openLog(c.logPath(m))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := daemon.Command("api-server", c.dataDir(m), c.nodeRunDir(m), c.logDir(m), serviceCIDR.String())
	cmd.ExtraFiles = []*os.File{listener}
	server, err := c.note(daemon.Start(cmd, log))
	if err != nil {
		return err
	}
	return server.Wait(ctx)
}

// converge starts whatever the wanted nodes lack, from nothing or after any crash.
func (c *Cluster) converge(ctx context.Context, wanted []member, options Options) error {
	nodes := map[member]*node{}
	defer func() {
		for _, n := range nodes {
			n.close()
		}
	}()
	var made []member
	for _, m := range c.Nodes {
		n := c.findNode(m)
		if n == nil && slices.Contains(wanted, m) {
			err := c.stopNodes(ctx, []member{m}, 0) // Its containers may have outlived all its processes.
			if err == nil {
				n, err = c.makeNode(m)
			}
			if err != nil {
				return err
			}
			made = append(made, m)
		}
		if n != nil {
			nodes[m] = n
		}
	}
	relay, err := c.connect(nodes, made, options)
	if err != nil {
		return err
	}
	// Made here, so that the kubeconfig can be written while the servers start.
	if _, err := c.authority(); err != nil {
		return err
	}
	idle := filter(wanted, func(m member) bool { return !c.runs(m) })
	newcomers := filter(idle, func(m member) bool { return !c.joined(m) })
	launches, err := c.launch(nodes, filter(idle, c.joined), "", options)
	if err := errors.Join(err, c.writeKubeconfig()); err != nil {
		return err
	}
	if !c.hasQuorum(idle...) {
		options.Progress("not waiting, as too few servers are running for a node to become Ready")
		launches = nil
	}
	if err := awaitAll(ctx, append(relay, launches...)); err != nil || len(newcomers) == 0 {
		return err
	}
	return c.admit(ctx, nodes, newcomers, options)
}

// hasQuorum tells whether most servers are running, or are among those starting.
func (c *Cluster) hasQuorum(starting ...member) bool {
	servers := c.servers()
	return 2*len(filter(servers, func(m member) bool { return c.runs(m) || slices.Contains(starting, m) })) > len(servers)
}

// admit has new nodes join as any machine would: agents side by side, servers in turn.
func (c *Cluster) admit(ctx context.Context, nodes map[member]*node, newcomers []member, options Options) error {
	if !c.hasQuorum() {
		return errNoQuorum
	}
	admin, err := join.NewAdmin(c.Kubeconfig())
	if err != nil {
		return err
	}
	servers := filter(newcomers, func(m member) bool { return m.Server })
	token, err := admin.CreateToken(ctx, len(servers) > 0, startTimeout)
	if err != nil {
		return fmt.Errorf("make a token for the new nodes: %w", err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = admin.DeleteToken(ctx, token.ID) // or else it expires
	}()
	agents, err := c.launch(nodes, filter(newcomers, func(m member) bool { return !m.Server }), token.Text(), options)
	if err != nil {
		return err
	}
	for i := range servers {
		server, err := c.launch(nodes, servers[i:i+1], token.Text(), options)
		if err == nil {
			err = awaitAll(ctx, server)
		}
		if err := errors.Join(err, c.tellRelay(c.servers())); err != nil {
			return err
		}
	}
	return awaitAll(ctx, agents)
}

// note remembers a process, for a start that fails before it can be found by its lock.
func (c *Cluster) note(launch *daemon.Launch, err error) (*daemon.Launch, error) {
	if err == nil {
		c.launched = append(c.launched, launch)
	}
	return launch, err
}

// awaitAll returns at the first failure, since the others may be waiting for the one that failed.
func awaitAll(ctx context.Context, launches []*daemon.Launch) error {
	verdicts := make(chan error, len(launches))
	for _, launch := range launches {
		go func() { verdicts <- launch.Wait(ctx) }()
	}
	for range launches {
		if err := <-verdicts; err != nil {
			return err
		}
	}
	return nil
}

// launch starts the main process of each member, with a token if it has yet to join.
func (c *Cluster) launch(nodes map[member]*node, members []member, token string, options Options) (launches []*daemon.Launch, err error) {
	for _, m := range members {
		options.Progress("starting the " + m.role() + " of " + m.name())
		args, err := c.arguments(m, token)
		if err != nil {
			return nil, err
		}
		log, err := openLog(c.logPath(m))
		if err != nil {
			return nil, err
		}
		launch, err := c.note(nodes[m].start(daemon.Command(m.role(), args...), log))
		if log.Close(); err != nil {
			return nil, err
		}
		launches = append(launches, launch)
	}
	return launches, nil
}

// arguments returns a node's flags, and puts the files that they name in its /run.
func (c *Cluster) arguments(m member, token string) ([]string, error) {
	args := []string{
		"--node-name", m.name(), "--cgroup", c.cgroupName(m),
		"--resolv-conf", nodeResolvConf, "--relay", filepath.Join(nodeRelayDir, relay.PullSocket),
	}
	if c.ExternalCloud {
		args = append(args, "--cloud-provider", "external")
	}
	config, err := os.ReadFile(c.path(nodeConfigFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for flag, content := range map[string]string{"config": string(config), "token-file": token} {
		if content != "" {
			if err := os.WriteFile(filepath.Join(c.nodeRunDir(m), flag), []byte(content), 0o600); err != nil {
				return nil, err
			}
			args = append(args, "--"+flag, "/run/proa/"+flag)
		}
	}
	for _, server := range c.servers() {
		if server != m {
			args = append(args, "--server", c.serverAddress(server))
		}
	}
	if !m.Server {
		return args, nil // It finds its addresses as on a real machine.
	}
	var ips []string
	for _, subnet := range c.podSubnets() {
		ips = append(ips, addressIn(subnet, m.lastByte()).String())
		args = append(args, "--load-balancer-pool", addressIn(subnet, firstPoolByte).String()+"-"+addressIn(subnet, lastPoolByte).String())
	}
	if slices.ContainsFunc(c.Nodes, func(other member) bool { return other.Server && other != m }) {
		args = append(args, "--expect-servers")
	}
	return append(args, "--node-ip", strings.Join(ips, ","), "--simulated-nodes", fmt.Sprint(c.SimulatedNodes)), nil
}

func openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	const largest = 64 << 20
	if info, err := os.Stat(path); err == nil && info.Size() > largest {
		_ = os.Rename(path, path+".1") // or else it goes on growing
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
