package announce

import (
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// A message is a question about an address, or a claim to it.
type message struct {
	address  netip.Addr
	hardware net.HardwareAddr // of the one who claims it
	answer   func() error     // nil for a claim
}

// A wire speaks ARP or NDP on one link.
type wire interface {
	// follow has questions about an address arrive, or no longer.
	follow(address netip.Addr, on bool) error
	say(what speech, address netip.Addr) error
	// receive returns a zero message for a frame that is of no concern.
	receive() (message, error)
	Close() error
}

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

type arpWire struct {
	*packet.Conn
	own net.HardwareAddr
}

func openARP(link *net.Interface) (wire, error) {
	conn, err := packet.Listen(link, packet.Datagram, unix.ETH_P_ARP, nil)
	return arpWire{conn, link.HardwareAddr}, err
}

func (arpWire) follow(netip.Addr, bool) error { return nil }

func (w arpWire) send(operation arp.Operation, from netip.Addr, hardware net.HardwareAddr, to netip.Addr) error {
	p, err := arp.NewPacket(operation, w.own, from, hardware, to)
	if err != nil {
		return err
	}
	data, err := p.MarshalBinary()
	if err == nil {
		_, err = w.WriteTo(data, &packet.Addr{HardwareAddr: hardware})
	}
	return err
}

func (w arpWire) say(what speech, address netip.Addr) error {
	if what == probe {
		return w.send(arp.OperationRequest, netip.IPv4Unspecified(), broadcast, address)
	}
	return w.send(arp.OperationRequest, address, broadcast, address)
}

func (w arpWire) receive() (message, error) {
	var p arp.Packet
	buffer := make([]byte, 128)
	n, _, err := w.ReadFrom(buffer)
	switch {
	case err != nil || p.UnmarshalBinary(buffer[:n]) != nil:
		return message{}, err
	case p.Operation == arp.OperationReply || p.SenderIP == p.TargetIP:
		return message{address: p.SenderIP, hardware: p.SenderHardwareAddr}, nil
	}
	return message{address: p.TargetIP, answer: func() error { return w.send(arp.OperationReply, p.TargetIP, p.SenderHardwareAddr, p.SenderIP) }}, nil
}

type ndpWire struct {
	*ndp.Conn
	link   *net.Interface
	groups map[netip.Addr]int // several addresses may share one
}

func openNDP(link *net.Interface) (wire, error) {
	conn, _, err := ndp.Listen(link, ndp.Unspecified)
	if err != nil {
		return nil, err
	}
	var only ipv6.ICMPFilter
	only.SetAll(true)
	only.Accept(ipv6.ICMPTypeNeighborSolicitation)
	only.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	if err := errors.Join(conn.SetICMPFilter(&only), conn.SetControlMessage(ipv6.FlagInterface|ipv6.FlagHopLimit, true)); err != nil {
		conn.Close()
		return nil, err
	}
	return ndpWire{conn, link, map[netip.Addr]int{}}, nil
}

func (w ndpWire) follow(address netip.Addr, on bool) error {
	group, err := ndp.SolicitedNodeMulticast(address)
	switch {
	case err != nil:
		return err
	case on:
		if w.groups[group]++; w.groups[group] == 1 {
			return w.JoinGroup(group)
		}
	default:
		if w.groups[group]--; w.groups[group] == 0 {
			return w.LeaveGroup(group)
		}
	}
	return nil
}

func (w ndpWire) advertise(address, to netip.Addr) error {
	own := []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: w.link.HardwareAddr}}
	return w.WriteTo(&ndp.NeighborAdvertisement{Solicited: !to.IsMulticast(), Override: true, TargetAddress: address, Options: own}, nil, to)
}

func (w ndpWire) say(what speech, address netip.Addr) error {
	if what == claim {
		return w.advertise(address, netip.IPv6LinkLocalAllNodes())
	}
	group, err := ndp.SolicitedNodeMulticast(address)
	if err != nil {
		return err
	}
	own := []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: w.link.HardwareAddr}}
	return w.WriteTo(&ndp.NeighborSolicitation{TargetAddress: address, Options: own}, nil, group)
}

func (w ndpWire) receive() (message, error) {
	received, control, from, err := w.ReadFrom()
	if err != nil || control == nil || control.IfIndex != w.link.Index || control.HopLimit != ndp.HopLimit {
		return message{}, err
	}
	switch m := received.(type) {
	case *ndp.NeighborSolicitation:
		if from.WithZone("").IsUnspecified() {
			from = netip.IPv6LinkLocalAllNodes()
		}
		return message{address: m.TargetAddress, answer: func() error { return w.advertise(m.TargetAddress, from) }}, nil
	case *ndp.NeighborAdvertisement:
		for _, option := range m.Options {
			if hardware, ok := option.(*ndp.LinkLayerAddress); ok {
				return message{address: m.TargetAddress, hardware: hardware.Addr}, nil
			}
		}
	}
	return message{}, nil
}
