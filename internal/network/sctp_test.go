package network_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/network/nettest"
)

// The packet is made by hand, since many kernels can translate SCTP but have no sockets for it.
func TestSCTPIsTranslatedAcrossNodes(t *testing.T) {
	c := newCluster(t)
	client, server, service := c.addPod(0, "ns", "client", nil), c.addPod(2, "ns", "server", nil), web()
	slice := nettest.Slice("ns", "web", server.Address)
	service.Spec.Ports[1].Protocol, slice.Ports[1].Protocol = corev1.ProtocolSCTP, new(corev1.ProtocolSCTP)
	c.put(service, slice)
	c.awaitOnly(client.Host, family(4).web(), server)

	open := func(h nettest.Host) (conn net.PacketConn) {
		nettest.Must(t, h.Do(func() (err error) {
			conn, err = net.ListenPacket("ip4:132", "")
			return err
		}))
		t.Cleanup(func() { conn.Close() })
		nettest.Must(t, conn.SetDeadline(time.Now().Add(nettest.Patience)))
		return conn
	}
	sender, receiver := open(client.Host), open(server.Host)
	packet := []byte{
		0x30, 0x39, 0, 80, 0, 0, 0, 0, 0, 0, 0, 0, // the ports, no tag, and the checksum
		1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, // INIT
	}
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	_, err := sender.WriteTo(packet, &net.IPAddr{IP: net.ParseIP(service.Spec.ClusterIP)})
	nettest.Must(t, err)
	received := make([]byte, 100)
	_, from, err := receiver.ReadFrom(received)
	nettest.Must(t, err)
	nettest.Expect(t, fmt.Sprint(from, " to ", binary.BigEndian.Uint16(received[2:])), client.Address.String()+" to 8080")
}
