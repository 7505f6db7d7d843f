package nft

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

// Lingers tells whether a protocol's flows outlive their backend. UDP has no end,
// and SCTP reuses its ports, so a steady sender would keep a dead one for ever.
func Lingers(protocol uint8) bool {
	return protocol == unix.IPPROTO_UDP || protocol == unix.IPPROTO_SCTP
}

// ForgetFlows has conntrack forget the lingering flows that are stale, so that
// their next packet meets the rules again.
func ForgetFlows(stale func(target Target, backend netip.AddrPort) bool) error {
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return fmt.Errorf("connect to conntrack: %w", err)
	}
	defer func() { go conn.Close() }() // as slow as the table's socket
	flows, err := conn.Dump(nil)
	if err != nil {
		return fmt.Errorf("list conntrack entries: %w", err)
	}
	for _, flow := range flows {
		asked, answered := flow.TupleOrig, flow.TupleReply
		target := Target{netip.AddrPortFrom(asked.IP.DestinationAddress, asked.Proto.DestinationPort), asked.Proto.Protocol}
		if Lingers(target.Protocol) && stale(target, netip.AddrPortFrom(answered.IP.SourceAddress, answered.Proto.SourcePort)) {
			if err := conn.Delete(flow); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("delete the conntrack entry for %s: %w", target.Address, err)
			}
		}
	}
	return nil
}
