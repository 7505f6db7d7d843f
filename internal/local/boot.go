package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/network/relay"
)

// bootAPI starts the API alone, in the caller's own namespaces.
func (c *Cluster) bootAPI(ctx context.Context, options Options) error {
	options.Progress("starting the API server")
	listener, err := c.publishAPI(options.APIPort)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := errors.Join(c.save(), c.writeKubeconfig()); err != nil {
		return err
	}
	log, err := openLog(c.serverLog())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := daemon.Command("api-server", c.serverDir(), c.nodeRunDir(), filepath.Dir(c.serverLog()), serviceCIDR.String())
	cmd.ExtraFiles = []*os.File{listener}
	server, err := daemon.Start(cmd, log)
	if err != nil {
		return err
	}
	return server.Wait(ctx)
}

func (c *Cluster) boot(ctx context.Context, options Options) error {
	n, err := c.makeNode()
	if err != nil {
		return err
	}
	defer n.close()
	options.Progress("starting the network and the server")
	relay, err := c.startRelay(n, options)
	if err != nil {
		return err
	}
	server, err := c.startServer(n)
	if err != nil {
		return err
	}
	if err := c.writeKubeconfig(); err != nil {
		return err
	}
	if err := relay.Wait(ctx); err != nil {
		return err
	}
	return server.Wait(ctx)
}

// repair starts the parts that have died, around a node that lives.
func (c *Cluster) repair(ctx context.Context, n *node, options Options) error {
	if options.Subnet.IsValid() && options.Subnet != c.Subnet || options.APIPort != 0 && options.APIPort != c.APIPort {
		return fmt.Errorf("the cluster is running with subnet %s and API port %d; run `proa down` first to change them", c.Subnet, c.APIPort)
	}
	relayPID, err := daemon.Find(c.relayRunDir(), "relay")
	if err != nil {
		return err
	}
	if theirs, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", relayPID)); err == nil {
		if ours, err := os.Stat("/proc/self/ns/net"); err == nil && !os.SameFile(ours, theirs) {
			return errors.New("the cluster was started in another network namespace; run this there, or run `proa down` first")
		}
	}
	if relayPID == 0 || !c.published() {
		options.Progress("starting the network")
		if err := errors.Join(daemon.Stop(c.relayRunDir(), "relay", stopGrace), c.unlinkHost()); err != nil {
			return err
		}
		options.Subnet = c.Subnet
		relay, err := c.startRelay(n, options)
		if err != nil {
			return err
		}
		if err := relay.Wait(ctx); err != nil {
			return err
		}
	}
	if err := c.writeKubeconfig(); err != nil || c.answers(ctx) {
		return err
	}
	options.Progress("starting the server")
	if err := daemon.Stop(c.nodeRunDir(), "server", stopGrace); err != nil {
		return err
	}
	server, err := c.startServer(n)
	if err != nil {
		return err
	}
	return server.Wait(ctx)
}

func (c *Cluster) startRelay(n *node, options Options) (*daemon.Launch, error) {
	api, err := c.publishAPI(options.APIPort)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	ns, err := c.makeSwitch(options.Subnet, n)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	if err := c.save(); err != nil {
		return nil, err
	}
	log, err := openLog(c.path("relay.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := daemon.Command("relay", c.relayRunDir(), c.Subnet.String(), netip.AddrPortFrom(c.nodeIP(), serverPort).String())
	cmd.ExtraFiles = []*os.File{ns, api}
	return daemon.Start(cmd, log)
}

// publishAPI listens on loopback: at the wanted port, or else the last one used, or else any.
func (c *Cluster) publishAPI(wanted uint16) (*os.File, error) {
	ports := []uint16{c.APIPort, 0}
	if wanted != 0 {
		ports = []uint16{wanted}
	}
	if lo, err := net.InterfaceByIndex(1); err == nil && lo.Flags&net.FlagUp == 0 {
		if err := raiseLoopback(); err != nil { // as in a network namespace that is brand new
			return nil, fmt.Errorf("bring up the loopback link: %w", err)
		}
	}
	var err error
	for _, port := range ports {
		var listener *net.TCPListener
		if listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)}); err == nil {
			defer listener.Close()
			c.APIPort = listener.Addr().(*net.TCPAddr).AddrPort().Port()
			return listener.File()
		}
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, fmt.Errorf("port %d of 127.0.0.1 is in use; choose a free one with --api-port", wanted)
	}
	return nil, fmt.Errorf("publish the API: %w", err)
}

// published tells whether the relay's link and port are both there.
func (c *Cluster) published() bool {
	conn, err := net.DialTimeout("tcp", c.apiAddress(), time.Second)
	if err != nil {
		return false
	}
	conn.Close()
	return c.hostLink() != nil
}

func (c *Cluster) startServer(n *node) (*daemon.Launch, error) {
	// Made here, so that the kubeconfig can be written while the server starts.
	if _, err := c.authority(); err != nil {
		return nil, err
	}
	log, err := openLog(c.serverLog())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	config := ""
	if exists(filepath.Join(c.serverDir(), nodeConfigFile)) {
		config = "/var/lib/proa/" + nodeConfigFile
	}
	return n.start(daemon.Command("server", "--config", config,
		"--node-name", nodeName, "--node-ip", c.nodeIP().String(),
		"--pod-cidr", podCIDR.String(), "--service-cidr", serviceCIDR.String(),
		"--load-balancer-pool", addressIn(c.Subnet, 200).String()+"-"+addressIn(c.Subnet, 250).String(),
		"--cgroup", c.cgroupName(),
		"--simulated-nodes", fmt.Sprint(c.SimulatedNodes),
		"--resolv-conf", nodeResolvConf, "--relay", filepath.Join(nodeRelayDir, relay.PullSocket),
	), log)
}

// cgroupName is the same at every start, and differs in a copy of the data directory.
func (c *Cluster) cgroupName() string {
	var dir unix.Stat_t
	_ = unix.Stat(c.Dir, &dir) // it is locked, and so there
	return fmt.Sprintf("proa-%s-%x-%s", c.ID, dir.Ino, nodeName)
}

func (c *Cluster) nodeIP() netip.Addr { return addressIn(c.Subnet, nodeByte) }
func (c *Cluster) apiAddress() string { return fmt.Sprintf("127.0.0.1:%d", c.APIPort) }
func (c *Cluster) serverDir() string  { return c.path("nodes", nodeName, "lib", "proa") }
func (c *Cluster) serverLog() string  { return c.path("nodes", nodeName, "log", "proa", "server.log") }

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
