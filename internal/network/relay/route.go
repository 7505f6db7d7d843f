package relay

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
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
	return netip.AddrPortFrom(address, wanted.Port()), address.IsGlobalUnicast() && first != 0 && first < 240
}

// nameServers returns at least one server: as for the C library, a file that
// names none means this machine.
func nameServers(resolvConf string) (servers []netip.Addr) {
	for _, words := range readResolvConf(resolvConf) {
		if address, err := netip.ParseAddr(words[1]); err == nil && words[0] == "nameserver" {
			servers = append(servers, address)
		}
	}
	if len(servers) == 0 {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	return servers
}

// NodeResolvConf returns the resolv.conf for a node behind a relay on a host
// that has the given one.
func NodeResolvConf(hostResolvConf string) (text []byte) {
	for _, standIn := range standIns[:min(len(nameServers(hostResolvConf)), len(standIns))] {
		text = fmt.Appendf(text, "nameserver %s\n", standIn)
	}
	for _, words := range readResolvConf(hostResolvConf) {
		if words[0] == "search" {
			text = fmt.Appendln(text, strings.Join(words, " "))
		}
	}
	return text
}

// readResolvConf returns the lines that have at least two words.
func readResolvConf(path string) (lines [][]string) {
	data, _ := os.ReadFile(path) // a missing file is an empty one
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if words := strings.Fields(line); len(words) >= 2 {
			lines = append(lines, words)
		}
	}
	return lines
}
