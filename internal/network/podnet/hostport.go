package podnet

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// A HostPort leads from a port of the node to one of a pod.
type HostPort struct {
	Address   netip.Addr // of the node; all of them if zero or unspecified
	Protocol  uint8
	Host, Pod uint16
}

func hostPortsMap(family nft.Family) nftables.Set {
	return nftables.Set{Name: family.Name("host-ports"), IsMap: true, KeyType: nft.Concat(family.TargetType()), DataType: nft.Concat(family.BackendType())}
}

// hostPortRules try the address that was asked for, and then the unspecified one.
func hostPortRules(family nft.Family) []nft.Rule {
	const register = unix.NFT_REG32_00
	translate := nft.All(nft.Rule{
		&expr.Lookup{SourceRegister: register, SetName: hostPortsMap(family).Name, IsDestRegSet: true, DestRegister: register},
	}, family.DestinationNAT(register))
	asked := nft.All(family.Match(), nft.ToLocal(), family.LoadTarget(register))
	anyAddress := nft.Rule{&expr.Immediate{Register: register, Data: family.Unspecified().AsSlice()}}
	return []nft.Rule{nft.All(asked, translate), nft.All(asked, anyAddress, translate)}
}

// queueHostPorts makes the maps hold the ports of all leases.
func (n *Network) queueHostPorts(table *nft.Table) {
	all := n.leases.all()
	for i, cidr := range n.cfg.PodCIDRs {
		family := nft.FamilyOf(cidr.Addr())
		backends := map[nft.Target]netip.AddrPort{}
		for _, l := range all {
			for _, port := range l.Ports {
				if on := cmp.Or(port.Address, family.Unspecified()); nft.FamilyOf(on) == family {
					backends[nft.Target{Address: netip.AddrPortFrom(on, port.Host), Protocol: port.Protocol}] = netip.AddrPortFrom(l.Addresses[i], port.Pod)
				}
			}
		}
		var elements []nftables.SetElement
		for target, backend := range backends {
			elements = append(elements, nftables.SetElement{Key: target.Key(), Val: nft.Backend(backend)})
		}
		table.ResetMap(hostPortsMap(family))
		table.AddElements(hostPortsMap(family), elements)
	}
}

// publish brings the kernel up to date after these ports were leased to a pod
// with these addresses, or released.
func (n *Network) publish(addresses []netip.Addr, changed []HostPort) error {
	if len(changed) == 0 {
		return nil
	}
	// The node's own clients may come from 127.0.0.1. The pod cannot use this to
	// reach that address: see nodeChains.
	if len(addresses) > 0 {
		if err := setSysctl("ipv4/conf/"+LinkName(addresses[0])+"/route_localnet", "1"); err != nil {
			return err
		}
	}
	n.publishing.Lock()
	defer n.publishing.Unlock()
	if err := nft.Write(n.queueHostPorts); err != nil || !slices.ContainsFunc(changed, func(p HostPort) bool { return nft.Lingers(p.Protocol) }) {
		return err
	}
	pods := n.Pods()
	return nft.ForgetFlows(func(target nft.Target, backend netip.AddrPort) bool {
		_, lives := pods[backend.Addr()]
		ours := slices.ContainsFunc(n.cfg.PodCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(backend.Addr()) })
		return !lives && (ours || slices.Contains(n.cfg.NodeIPs, backend.Addr())) &&
			slices.ContainsFunc(changed, func(p HostPort) bool { return p.Protocol == target.Protocol && p.Host == target.Address.Port() })
	})
}
