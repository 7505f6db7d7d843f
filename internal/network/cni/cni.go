// Package cni connects pods through standard CNI plugins, in place of proa's own
// pod network.
//
// The first configuration in the folder, by name, is read anew for each pod, since
// plugins are usually installed by pods after the node has started. A pod is
// disconnected with the configuration that connected it.
package cni

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/textfile"
)

const podLink = "eth0"

// Config says where the plugins are.
type Config struct {
	ConfDir  string
	BinDirs  []string
	RunDir   string         // holds each attachment's result
	StateDir string         // holds its record, which outlasts a reboot
	PodCIDRs []netip.Prefix // for plugins that ask, the primary family's first
}

// Plugins runs them.
type Plugins struct {
	cfg      Config
	cni      *libcni.CNIConfig
	patience time.Duration // with all the plugins, for one ADD or DEL

	sweeping sync.Mutex
	swept    bool
}

// New returns the plugins of a node, which need not be installed yet.
func New(cfg Config) *Plugins {
	return &Plugins{cfg: cfg, cni: libcni.NewCNIConfigWithCacheDir(cfg.BinDirs, filepath.Join(cfg.RunDir, "cni"), nil), patience: 2 * time.Minute}
}

// Attach connects a pod and returns its addresses. Detach must follow, even if
// Attach failed.
func (p *Plugins) Attach(ctx context.Context, pod podnet.Pod, ports ...podnet.HostPort) ([]netip.Addr, error) {
	network, err := p.network()
	if err != nil {
		return nil, err
	}
	if err := netns.Do(pod.NetNS, func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}) }); err != nil {
		return nil, fmt.Errorf("raise lo: %w", err)
	}
	for _, plugin := range network.Plugins { // One that is missing could not be asked for DEL either.
		if _, err := invoke.FindInPath(plugin.Network.Type, p.cfg.BinDirs); err != nil {
			return nil, fmt.Errorf("CNI network %q: %w", network.Name, err)
		}
	}
	p.sweep(ctx)
	request := p.request(pod, ports)
	if err := p.record(network, request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.patience, fmt.Errorf("its plugins did not answer within %v", p.patience))
	defer cancel()
	answer, err := p.cni.AddNetworkList(ctx, network, request)
	if err != nil {
		return nil, fmt.Errorf("CNI network %q: %w", network.Name, cmp.Or(context.Cause(ctx), err))
	}
	result, err := current.GetResult(answer)
	if err != nil {
		return nil, fmt.Errorf("CNI network %q: %w", network.Name, err)
	}
	result.IPs = slices.DeleteFunc(result.IPs, func(ip *current.IPConfig) bool { return ip == nil || onHost(ip, result.Interfaces) })
	var addresses []netip.Addr
	for _, cidr := range p.cfg.PodCIDRs {
		if i := slices.IndexFunc(result.IPs, func(ip *current.IPConfig) bool { return addressOf(ip.Address.IP).Is4() == cidr.Addr().Is4() }); i >= 0 {
			addresses = append(addresses, addressOf(result.IPs[i].Address.IP))
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("CNI network %q gave the pod no address of the cluster's IP family", network.Name)
	}
	return addresses, nil
}

// onHost tells an address that a plugin has given to a bridge, say, from the pod's own.
func onHost(ip *current.IPConfig, links []*current.Interface) bool {
	if ip.Interface == nil || *ip.Interface < 0 || *ip.Interface >= len(links) {
		return false
	}
	link := links[*ip.Interface]
	return link != nil && link.Sandbox == "" && link.Name != podLink
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func (p *Plugins) network() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(p.cfg.ConfDir, []string{".conflist", ".conf", ".json"})
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no CNI configuration yet; install a network plugin, or start without --cni external", p.cfg.ConfDir)
	}
	file := slices.Min(files)
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	network, err := parse(data, filepath.Ext(file) == ".conflist")
	if err == nil {
		network, err = p.inline(network)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return network, nil
}

// inline adds the plugins that have files of their own, in a folder named for the network.
func (p *Plugins) inline(network *libcni.NetworkConfigList) (*libcni.NetworkConfigList, error) {
	if !network.LoadOnlyInlinedPlugins {
		more, err := libcni.NetworkPluginConfsFromFiles(p.cfg.ConfDir, network.Name)
		if err != nil {
			return nil, err
		}
		network.Plugins = append(network.Plugins, more...)
	}
	if len(network.Plugins) == 0 {
		return nil, errors.New("it lists no plugin")
	}
	list := struct {
		Version string            `json:"cniVersion"`
		Name    string            `json:"name"`
		Plugins []json.RawMessage `json:"plugins"`
	}{Version: network.CNIVersion, Name: network.Name}
	for _, plugin := range network.Plugins {
		list.Plugins = append(list.Plugins, plugin.Bytes)
	}
	var err error
	network.Bytes, err = json.Marshal(list)
	return network, err
}

func parse(data []byte, list bool) (*libcni.NetworkConfigList, error) {
	data = textfile.Clean(data)
	if list {
		return libcni.NetworkConfFromBytes(data)
	}
	single, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromConf(single) //nolint:staticcheck // Plugins still ship such files.
}

func (p *Plugins) request(pod podnet.Pod, ports []podnet.HostPort) *libcni.RuntimeConf {
	type portMapping struct {
		Host     uint16     `json:"hostPort"`
		Pod      uint16     `json:"containerPort"`
		Protocol string     `json:"protocol"`
		Address  netip.Addr `json:"hostIP,omitzero"`
	}
	mappings := []portMapping{}
	for _, port := range ports {
		protocol := map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}[port.Protocol]
		mappings = append(mappings, portMapping{port.Host, port.Pod, protocol, port.Address})
	}
	var ranges [][]map[string]netip.Prefix
	for _, cidr := range p.cfg.PodCIDRs {
		ranges = append(ranges, []map[string]netip.Prefix{{"subnet": cidr}})
	}
	return &libcni.RuntimeConf{
		ContainerID: pod.ID, NetNS: pod.NetNS, IfName: podLink,
		Args: [][2]string{
			{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", pod.Namespace}, {"K8S_POD_NAME", pod.Name},
			{"K8S_POD_INFRA_CONTAINER_ID", pod.ID}, {"K8S_POD_UID", pod.PodUID},
		},
		CapabilityArgs: map[string]any{"portMappings": mappings, "ipRanges": ranges},
	}
}
