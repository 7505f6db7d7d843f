package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
)

const (
	// secret is in every request that a meshed client makes.
	secret = "for-the-mesh-alone"
	// offloadHeader precedes each frame, and carries unfinished checksums and segments across.
	offloadHeader = 10
)

// A path is one direction between two nodes.
type path struct{ from, to node }

// addresses are the first bytes of its frames.
func (p path) addresses() [12]byte {
	return [12]byte{2, 'p', 'r', 'o', 'a', byte(10 + p.to), 2, 'p', 'r', 'o', 'a', byte(10 + p.from)}
}

type damage struct {
	loss  float64
	delay time.Duration // at least; jitter adds up to half as much, and so reorders
	port  int           // where its frames leave the switch
}

// A wire reads every frame that enters the cluster's switch. On a damaged path the
// bridge drops all, and the wire passes on what it will, which needs no netem.
type wire struct {
	ns, socket *os.File

	mu      sync.Mutex
	damaged map[[12]byte]damage
	frames  int
	leaks   int // frames with the secret in them
}

func (w *wire) attach(relay int) (err error) {
	if w.ns != nil {
		return nil
	}
	if w.ns, err = os.Open(fmt.Sprintf("/proc/%d/fd/3", relay)); err != nil { // the switch's namespace
		return err
	}
	return netns.DoFile(w.ns, func() error {
		const everyProtocol = unix.ETH_P_ALL << 8 // in network byte order
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, everyProtocol)
		if err != nil {
			return err
		}
		w.socket = os.NewFile(uintptr(fd), "wire")
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1), unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
		go w.carry(w.socket)
		return err
	})
}

// detach lets the switch go with its relay.
func (w *wire) detach() {
	if w.ns != nil {
		w.socket.Close()
		w.ns.Close()
		w.ns = nil
	}
}

func (w *wire) carry(socket *os.File) {
	raw, _ := socket.SyscallConn() // It fails only once the socket is closed, as the read does.
	for buffer := make([]byte, 1<<17); ; {
		n, err := socket.Read(buffer)
		if errors.Is(err, os.ErrClosed) {
			return
		} else if n < offloadHeader+14 {
			continue
		}
		w.mu.Lock()
		d, damaged := w.damaged[[12]byte(buffer[offloadHeader:])]
		if w.frames++; bytes.Contains(buffer[:n], []byte(secret)) {
			w.leaks++
		}
		w.mu.Unlock()
		if damaged && rand.Float64() >= d.loss {
			frame := bytes.Clone(buffer[:n])
			time.AfterFunc(d.delay+rand.N(d.delay/2+1), func() {
				_ = raw.Control(func(fd uintptr) { _ = unix.Sendto(int(fd), frame, 0, &unix.SockaddrLinklayer{Ifindex: d.port}) }) // or one more is lost
			})
		}
	}
}

var table = &nftables.Table{Name: "chaos", Family: nftables.TableFamilyBridge}

func (w *wire) damage(paths []path, d damage) error {
	if w.ns == nil {
		return errNoTarget
	}
	return netns.DoFile(w.ns, func() error {
		var rules nftables.Conn
		chain := rules.AddChain(&nftables.Chain{Name: "forward", Table: rules.AddTable(table),
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter})
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.damaged == nil {
			w.damaged = map[[12]byte]damage{}
		}
		for _, p := range paths {
			port, err := net.InterfaceByName(p.to.String())
			if err != nil {
				continue // The node is off.
			}
			addresses := p.addresses()
			earlier := w.damaged[addresses]
			w.damaged[addresses] = damage{max(d.loss, earlier.loss), max(d.delay, earlier.delay), port.Index}
			rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Len: uint32(len(addresses))},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: addresses[:]},
				&expr.Verdict{Kind: expr.VerdictDrop},
			}})
		}
		return rules.Flush()
	})
}

func (w *wire) mend() error {
	w.mu.Lock()
	w.damaged = nil
	w.mu.Unlock()
	if w.ns == nil {
		return nil
	}
	return netns.DoFile(w.ns, func() error {
		var rules nftables.Conn
		rules.DelTable(rules.AddTable(table))
		return rules.Flush()
	})
}

// checkSecrecy fails if a meshed request has crossed the switch in the clear.
func (w *wire) checkSecrecy() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.leaks > 0 || w.frames == 0 {
		return fmt.Errorf("%d of %d frames held a meshed request in plaintext", w.leaks, w.frames)
	}
	return nil
}
