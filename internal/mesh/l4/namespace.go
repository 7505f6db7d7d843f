package l4

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/capture"
)

const connectTimeout = 10 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// home is the process's own network namespace.
var home = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/thread-self/ns/net") })

// A namespace makes sockets inside a pod.
type namespace struct {
	file    *os.File // nil for a sidecar's own, whose rules know its sockets by their group
	info    fs.FileInfo
	address netip.Addr // the pod's
}

func openNamespace(file *os.File) (*namespace, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	n := &namespace{file: file, info: info}
	leave, err := n.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	n.address, err = ownAddress()
	return n, err
}

// ownAddress returns that of this thread's network namespace.
func ownAddress() (none netip.Addr, _ error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return none, fmt.Errorf("read the pod's address: %w", err)
	}
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
			return prefix.Addr(), nil
		}
	}
	return none, errors.New("the pod has no IPv4 address")
}

func (n *namespace) sameAs(other *namespace) bool { return os.SameFile(n.info, other.info) }

func (n *namespace) close() { n.file.Close() }

// enter moves this goroutine's thread into the pod, until leave is first called.
// Going there and back costs a small part of what a spare thread would.
func (n *namespace) enter() (leave func(), err error) {
	if n.file == nil {
		return func() {}, nil
	}
	back, err := home()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if err := setns(n.file); err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("enter the pod's network namespace: %w", err)
	}
	return sync.OnceFunc(func() {
		if setns(back) == nil { // otherwise the thread ends with the goroutine
			runtime.UnlockOSThread()
		}
	}), nil
}

func setns(file *os.File) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return withFD(raw, func(fd int) error { return unix.Setns(fd, unix.CLONE_NEWNET) })
}

func withFD(raw syscall.RawConn, f func(fd int) error) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(controlErr, err)
}

// mark has the capture rules let a socket pass.
func (n *namespace) mark(fd int) error {
	if n.file == nil {
		return nil
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, capture.NetworkMark)
}

func (n *namespace) listen(ctx context.Context, address netip.AddrPort) (*net.TCPListener, error) {
	leave, err := n.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return withFD(raw, func(fd int) error { return n.mark(fd) })
	}}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp4", address.String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// dial connects from the pod, past its capture.
func (n *namespace) dial(ctx context.Context, to netip.AddrPort) (*net.TCPConn, error) {
	return n.connect(ctx, n.address, to, capture.NetworkMark)
}

// dialAs connects to the pod's application from a client's address. A sidecar
// may not, and uses one that, as in Istio, the application will not take for its own.
func (n *namespace) dialAs(ctx context.Context, client netip.Addr, to netip.AddrPort) (*net.TCPConn, error) {
	if n.file == nil {
		client = netip.AddrFrom4([4]byte{127, 0, 0, 6})
	}
	return n.connect(ctx, client, to, capture.DeliveryMark)
}

// connect leaves the pod as soon as the socket exists, so that no thread is
// held while the connection is made.
func (n *namespace) connect(ctx context.Context, from netip.Addr, to netip.AddrPort, mark int) (*net.TCPConn, error) {
	if n.file == nil {
		dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, _ string, raw syscall.RawConn) error {
			return withFD(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
		}}
		return dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(from, 0), to)
	}
	leave, err := n.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	thread := unix.Gettid()
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, _ string, raw syscall.RawConn) error {
		// The dialer tries a second socket, outside the pod, if it found no port.
		if unix.Gettid() != thread {
			return errors.New("no local port is free")
		}
		thread = 0
		leave()
		return withFD(raw, func(fd int) error {
			return errors.Join(
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, mark),
				unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1),
				unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1))
		})
	}}
	return dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(from, 0), to)
}

func remoteAddress(conn *net.TCPConn) netip.AddrPort {
	address := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// originalDestination returns where a redirected connection was going.
func originalDestination(conn *net.TCPConn) (target netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return target, err
	}
	err = withFD(raw, func(fd int) error {
		// The answer is a sockaddr_in, which this option's type is large enough for.
		answer, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
		if err != nil {
			return fmt.Errorf("read the original destination: %w", err)
		}
		target = netip.AddrPortFrom(netip.AddrFrom4([4]byte(answer.Multiaddr[4:8])), binary.BigEndian.Uint16(answer.Multiaddr[2:4]))
		return nil
	})
	return target, err
}
