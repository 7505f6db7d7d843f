package relay

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cluster.local/proa/internal/resolvconf"
)

// standIns are the name servers that nodes are told of. Each stands for one of
// the host's, looked up when it is used, since a laptop's change.
var standIns = []netip.Addr{
	netip.AddrFrom4([4]byte{169, 254, 53, 1}), netip.AddrFrom4([4]byte{169, 254, 53, 2}), netip.AddrFrom4([4]byte{169, 254, 53, 3}),
}

// route returns where traffic for an address goes, if it may go anywhere.
// Loopback and link-local addresses belong to the host, not to its network, and
// the reserved ones to no network at all.
func route(wanted netip.AddrPort, servers func() []netip.Addr) (target netip.AddrPort, ok bool) {
	address := wanted.Addr().Unmap()
	first := address.AsSlice()[0]
	if i := slices.Index(standIns, address); i >= 0 && wanted.Port() == 53 {
		real := servers()
		return netip.AddrPortFrom(real[i%len(real)], 53), true
	}
	return netip.AddrPortFrom(address, wanted.Port()), address.IsGlobalUnicast() && first != 0 && (first < 240 || address.Is6())
}

// nameServers returns at least one server: as for the C library, a file that
// names none means this machine.
func nameServers(resolvConf string) []netip.Addr {
	if servers := resolvconf.Read(resolvConf).Addresses(); len(servers) > 0 {
		return servers
	}
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
}

// NodeResolvConf returns the resolv.conf for a node behind a relay on a host
// that has the given one.
func NodeResolvConf(hostResolvConf string) (text []byte) {
	for _, standIn := range standIns[:min(len(nameServers(hostResolvConf)), len(standIns))] {
		text = fmt.Appendf(text, "nameserver %s\n", standIn)
	}
	if domains := resolvconf.Read(hostResolvConf).Searches; len(domains) > 0 {
		text = fmt.Appendln(text, "search", strings.Join(domains, " "))
	}
	return text
}
