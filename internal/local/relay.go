package local

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/network/relay"
)

// connect plugs the nodes that were just made into the switch. If the relay is not
// well, it makes the switch anew for all nodes, and returns the relay's launch.
func (c *Cluster) connect(nodes map[member]*node, made []member, options Options) ([]*daemon.Launch, error) {
	pid, err := daemon.Find(c.relayRunDir(), "relay")
	if err != nil {
		return nil, err
	}
	running := pid != 0 || len(made) < len(nodes)
	if running && (options.Subnet.IsValid() && options.Subnet != c.Subnet || options.APIPort != 0 && options.APIPort != c.APIPort) {
		return nil, fmt.Errorf("the cluster is running with subnet %s and API port %d; run `proa down` first to change them", c.Subnet, c.APIPort)
	}
	if theirs, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid)); err == nil {
		if ours, err := os.Stat("/proc/self/ns/net"); err == nil && !os.SameFile(ours, theirs) {
			return nil, errors.New("the cluster was started in another network namespace; run this there, or run `proa down` first")
		}
	}
	if pid != 0 && c.published() {
		ns, err := OpenSwitch(pid)
		if err != nil {
			return nil, err
		}
		defer ns.Close()
		for _, m := range made {
			if err := c.plug(m, nodes[m], ns); err != nil {
				return nil, err
			}
		}
		return nil, c.save()
	}
	options.Progress("starting the network")
	if err := errors.Join(daemon.Stop(c.relayRunDir(), "relay", stopGrace), c.unlinkHost()); err != nil {
		return nil, err
	}
	// Servers know one another by address, and cannot all move at once.
	if pinned := len(c.servers()) > 1; pinned && options.Subnet.IsValid() && options.Subnet != c.Subnet {
		return nil, fmt.Errorf("a cluster with several servers keeps its subnet, %s; leave out --subnet", c.Subnet)
	} else if pinned || running {
		options.Subnet = c.Subnet
	}
	launch, err := c.startRelay(nodes, options)
	return []*daemon.Launch{launch}, err
}

// OpenSwitch opens the network namespace of the switch that a relay holds.
func OpenSwitch(relayPID int) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/%d/fd/3", relayPID))
}

func (c *Cluster) startRelay(nodes map[member]*node, options Options) (*daemon.Launch, error) {
	api, err := c.publishAPI(options.APIPort)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	ns, err := c.makeSwitch(options.Subnet)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	for m, n := range nodes {
		if err := c.plug(m, n, ns); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(c.save(), c.tellRelay(c.servers())); err != nil {
		return nil, err
	}
	log, err := openLog(c.path("relay.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	args := []string{c.relayRunDir()}
	for _, subnet := range c.switchSubnets() {
		args = append(args, subnet.String())
	}
	cmd := daemon.Command("relay", args...)
	cmd.ExtraFiles = []*os.File{ns, api}
	return c.note(daemon.Start(cmd, log))
}

// tellRelay says where the published port leads.
func (c *Cluster) tellRelay(servers []member) error {
	var addresses []string
	for _, m := range servers {
		addresses = append(addresses, c.serverAddress(m)+"\n")
	}
	return atomicfile.Replace(filepath.Join(c.relayRunDir(), relay.ServersFile), []byte(strings.Join(addresses, "")), 0o600)
}

func (c *Cluster) apiAddress() string { return fmt.Sprintf("127.0.0.1:%d", c.APIPort) }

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
	if err == nil {
		conn.Close()
	} else if !errors.Is(err, unix.ECONNRESET) { // The relay's answer while no server runs can outrun the dial.
		return false
	}
	return c.Rootless || c.hostLink() != nil
}
