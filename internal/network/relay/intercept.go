package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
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

func makeTransparent(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		)
	})
	return errors.Join(controlErr, err)
}

// intercept runs in the switch's namespace. It makes every address outside the
// subnet local there, and has TPROXY hand all ports to two sockets.
func (r *Relay) intercept() error {
	address := fmt.Sprintf(":%d", interceptPort)
	tcp, err := transparent.Listen(context.Background(), "tcp4", address)
	if err != nil {
		return err
	}
	udp, err := transparent.ListenPacket(context.Background(), "udp4", address)
	if err != nil {
		return err
	}
	r.tcp, r.udp = tcp, udp.(*net.UDPConn)

	everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	if err := netlink.RouteReplace(&netlink.Route{Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Dst: everywhere, LinkIndex: loopbackIndex}); err != nil {
		return fmt.Errorf("route outbound traffic to the relay: %w", err)
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "proa"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "outbound", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		const destinationOffset = 16
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: 4},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: net.CIDRMask(r.cfg.Subnet.Bits(), 32), Xor: make([]byte, 4)},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: r.cfg.Subnet.Addr().AsSlice()},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
			&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(interceptPort)},
			&expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegPort: 1},
		}})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("this kernel refuses an nftables tproxy rule (%w); load its modules with `modprobe -a nf_tables nft_tproxy`", err)
	}
	// Every address being local, the switch would answer pings in the name of
	// hosts that it has never heard from.
	return os.WriteFile("/proc/sys/net/ipv4/icmp_echo_ignore_all", []byte("1"), 0)
}
