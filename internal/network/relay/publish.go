package relay

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/netns"
)

// A cluster that has no link to the host has the relay publish its load balancers on loopback.
const (
	// WantedFile is replaced by the cluster's leader. Each line is NAME ADDRESS:PORT.
	WantedFile = "balancers"
	// PublishedFile is the relay's answer. It adds the address on loopback to each line.
	PublishedFile = "published"
)

const (
	firstOpenPort = 1024
	// portShift is added to the ports below that, so that 80 becomes 8080.
	portShift    = 8000
	maxPublished = 256
)

// publish follows the WantedFile of the working directory, until ctx ends.
func (r *Relay) publish(ctx context.Context) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	context.AfterFunc(ctx, func() { events.Close() })
	if _, err := unix.InotifyAddWatch(fd, ".", unix.IN_MOVED_TO); err != nil {
		return err
	}
	open, said := map[string]net.Listener{}, ""
	for buf := make([]byte, 4096); err == nil; _, err = events.Read(buf) {
		text, _ := os.ReadFile(WantedFile) // There may be none yet.
		if answer := r.reopen(ctx, open, strings.Split(string(text), "\n")); answer != said {
			if err := atomicfile.Replace(PublishedFile, []byte(answer), 0o600); err != nil {
				return err
			}
			said = answer
		}
	}
	return nil
}

func (r *Relay) reopen(ctx context.Context, open map[string]net.Listener, wanted []string) (answer string) {
	for line, listener := range open {
		if !slices.Contains(wanted, line) {
			listener.Close()
			delete(open, line)
		}
	}
	for _, line := range wanted {
		_, text, _ := strings.Cut(line, " ")
		target, err := netip.ParseAddrPort(text)
		if err != nil || open[line] != nil || len(open) == maxPublished {
			continue
		}
		listener, err := listenNear(target.Port())
		if err != nil {
			r.log.Warn("load balancer not published", "balancer", line, "error", err)
			continue
		}
		open[line] = listener
		go r.serve(listener, func(net.Conn) (conn net.Conn, err error) {
			err = netns.DoFile(r.cfg.Switch, func() error {
				conn, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", target.String())
				return err
			})
			return conn, err
		})
	}
	for _, line := range slices.Sorted(maps.Keys(open)) {
		answer += fmt.Sprintln(line, open[line].Addr())
	}
	return answer
}

// listenNear takes any free port if the one that users would expect is not.
func listenNear(port uint16) (net.Listener, error) {
	if port < firstOpenPort {
		port += portShift
	}
	if listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", port)); err == nil {
		return listener, nil
	}
	return net.Listen("tcp4", "127.0.0.1:0")
}
