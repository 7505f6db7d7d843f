package network_test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"cluster.local/proa/internal/network/nettest"
)

// tunnelled wraps a datagram as the link proavxlan would.
func tunnelled(link netlink.Link, from netip.Addr, to netip.AddrPort, text string) []byte {
	be := binary.BigEndian
	udp := append(be.AppendUint16(be.AppendUint16([]byte{0, 9}, to.Port()), uint16(8+len(text))), "\x00\x00"+text...)
	ip := slices.Concat(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(udp))), []byte{0, 0, 0, 0, 64, 17, 0, 0}, from.AsSlice(), to.Addr().AsSlice())
	var sum uint32
	for word := range slices.Chunk(ip, 2) {
		sum += uint32(be.Uint16(word))
	}
	be.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	vxlan := be.AppendUint32([]byte{8, 0, 0, 0}, uint32(link.(*netlink.Vxlan).VxlanId)<<8)
	return slices.Concat(vxlan, link.Attrs().HardwareAddr, []byte{2, 0, 0, 0, 0, 1, 8, 0}, ip, udp)
}

func TestOnlyNodesSendThroughTheTunnel(t *testing.T) {
	c := newCluster(t)
	near, far := c.addPod(0, "ns", "near", nil), c.addPod(2, "ns", "far", nil)
	nettest.Expect(t, who(near.Ask("udp", far.At(8080))), "far")
	var link netlink.Link
	var socket *net.UDPConn
	second := far.node.Address.Next()
	nettest.Must(t, far.node.Do(func() (err error) {
		if link, err = netlink.LinkByName("uplink"); err == nil {
			err = netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: second.AsSlice(), Mask: net.CIDRMask(24, 32)}})
		}
		if err == nil {
			link, err = netlink.LinkByName("proavxlan")
		}
		return err
	}))
	far.node.Serve(t, 8080)
	nettest.Expect(t, who(near.Ask("tcp", at(second, 8080))), far.node.Name) // so that no packet waits for ARP
	nettest.Must(t, far.Do(func() (err error) {
		socket, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 9})
		return err
	}))
	defer socket.Close()
	for _, sender := range []struct {
		nettest.Host
		to netip.Addr
	}{{c.Router, far.node.Address}, {near.Host, far.node.Address}, {near.Host, second}, {near.node.Host, far.node.Address}} {
		conn, err := sender.Dial("udp", at(sender.to, 8472))
		nettest.Must(t, err)
		_, err = conn.Write(tunnelled(link, near.Address, netip.AddrPortFrom(far.Address, 9), sender.Name+" to "+sender.to.String()))
		nettest.Must(t, err)
		conn.Close()
	}
	first := make([]byte, 100)
	nettest.Must(t, socket.SetReadDeadline(time.Now().Add(time.Minute)))
	n, err := socket.Read(first)
	nettest.Must(t, err)
	nettest.Expect(t, string(first[:n]), near.node.Name+" to "+far.node.Address.String())
}
