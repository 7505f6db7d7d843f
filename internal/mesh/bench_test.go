package mesh_test

import (
	"fmt"
	"io"
	"net"
	"testing"

	"cluster.local/proa/internal/network/nettest"
)

// inAndOutOfTheMesh runs a benchmark between two plain pods and two enrolled ones.
func inAndOutOfTheMesh(b *testing.B, run func(b *testing.B, client, server nettest.Host)) {
	for _, namespace := range []string{"plain", "mesh"} {
		b.Run(namespace, func(b *testing.B) {
			c := newCluster(b)
			run(b, c.run(namespace, "client"), c.run(namespace, "server"))
		})
	}
}

func BenchmarkThroughput(b *testing.B) {
	inAndOutOfTheMesh(b, func(b *testing.B, client, server nettest.Host) {
		block := make([]byte, 1<<20)
		server.Listen(b, 81, func(conn *net.TCPConn) {
			for _, err := conn.Write(block); err == nil; {
				_, err = conn.Write(block)
			}
		})
		conn, err := client.Dial("tcp", server.At(81))
		nettest.Must(b, err)
		defer conn.Close()
		b.SetBytes(int64(len(block)))
		for into := make([]byte, len(block)); b.Loop(); {
			_, err := io.ReadFull(conn, into)
			nettest.Must(b, err)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	inAndOutOfTheMesh(b, func(b *testing.B, client, server nettest.Host) {
		conn, err := client.Dial("tcp", server.At(8080))
		nettest.Must(b, err)
		defer conn.Close()
		nettest.Expect(b, nettest.Exchange(conn, ""), sees(server, client))
		for b.Loop() {
			nettest.Expect(b, nettest.Exchange(conn, "ping"), "ping")
		}
	})
}

func BenchmarkConnect(b *testing.B) {
	inAndOutOfTheMesh(b, func(b *testing.B, client, server nettest.Host) {
		for b.Loop() {
			nettest.Expect(b, client.Ask("tcp", server.At(8080)), sees(server, client))
		}
	})
}

func BenchmarkAttach(b *testing.B) {
	for _, namespace := range []string{"plain", "mesh"} {
		b.Run(namespace, func(b *testing.B) {
			c := newCluster(b)
			c.run(namespace, "first")
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				pod := c.create(namespace, fmt.Sprint("pod", i))
				b.StartTimer()
				nettest.Must(b, c.mesh.Attach(b.Context(), pod.Pod, pod.Address))
				b.StopTimer()
				nettest.Must(b, c.mesh.Detach(b.Context(), pod.ID))
				nettest.Must(b, c.Network.Detach(b.Context(), pod.ID))
				b.StartTimer()
			}
		})
	}
}
