package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	interceptPort = 15080
	loopbackIndex = 1
)

// transparent makes sockets that take, and answer from, any address.
var transparent = net.ListenConfig{Control: makeTransparent}

func makeTransparent(network, _ string, raw syscall.RawConn) (err error) {
	level, anyAddress, destination := unix.SOL_IP, unix.IP_TRANSPARENT, unix.IP_RECVORIGDSTADDR
	if strings.HasSuffix(network, "6") {
		level, anyAddress, destination = unix.SOL_IPV6, unix.IPV6_TRANSPARENT, unix.IPV6_RECVORIGDSTADDR
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), level, anyAddress, 1),
			unix.SetsockoptInt(int(fd), level, destination, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		)
	})
	return errors.Join(controlErr, err)
}

// A family is what intercepting differs in between IPv4 and IPv6.
type family struct {
	version           string
	table             nftables.TableFamily
	destinationOffset uint32 // in the header
	ignorePings       string
}

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return family{"4", nftables.TableFamilyIPv4, 16, "/proc/sys/net/ipv4/icmp_echo_ignore_all"}
	}
	return family{"6", nftables.TableFamilyIPv6, 24, "/proc/sys/net/ipv6/icmp/echo_ignore_all"}
}

// intercept runs in the switch's namespace. It makes every address outside the
// subnet local there, and has TPROXY hand all ports to two sockets.
func (r *Relay) intercept(subnet netip.Prefix) error {
	f, bits, address := familyOf(subnet.Addr()), subnet.Addr().BitLen(), fmt.Sprintf(":%d", interceptPort)
	tcp, err := transparent.Listen(context.Background(), "tcp"+f.version, address)
	if err != nil {
		return err
	}
	udp, err := transparent.ListenPacket(context.Background(), "udp"+f.version, address)
	if err != nil {
		return err
	}
	r.tcp, r.udp = append(r.tcp, tcp), append(r.udp, udp.(*net.UDPConn))

	zeros := make([]byte, bits/8)
	everywhere := &net.IPNet{IP: zeros, Mask: zeros}
	if err := netlink.RouteReplace(&netlink.Route{Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Dst: everywhere, LinkIndex: loopbackIndex}); err != nil {
		return fmt.Errorf("route outbound traffic to the relay: %w", err)
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: f.table, Name: "proa"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "outbound", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.destinationOffset, Len: uint32(len(zeros))},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(zeros)), Mask: net.CIDRMask(subnet.Bits(), bits), Xor: zeros},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: subnet.Addr().AsSlice()},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
			&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(interceptPort)},
			&expr.TProxy{Family: byte(f.table), TableFamily: byte(f.table), RegPort: 1},
		}})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("this kernel refuses an nftables tproxy rule (%w); load its modules with `modprobe -a nf_tables nft_tproxy`", err)
	}
	// Every address being local, the switch would answer pings in the name of
	// hosts that it has never heard from.
	return os.WriteFile(f.ignorePings, []byte("1"), 0)
}
