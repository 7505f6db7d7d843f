package l4

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A proxy that starts while another runs succeeds it, by these messages:
//
//	old: a pod's UID with its listeners, for each pod; then "listed"
//	new: "ready", once the node has given it every pod
//	old: "released", having given up the role's lock
//	new: "claimed"; and "stop", if it is stopped before the old one has ended
//
// The listeners are never closed, so no connection is refused. Until "ready"
// the old proxy serves, and it carries on if the new one dies.
const (
	successionSocket  = "proxy.sock"
	successionNetwork = "unixpacket"
	successionTimeout = time.Minute
	// lastBytes is how long peers get to read what a retired proxy wrote last.
	lastBytes = time.Second
)

// A succession is either end of that exchange.
type succession struct{ *net.UnixConn }

func (s succession) say(word string) error {
	_, err := s.Write([]byte(word))
	return err
}

func (s succession) expect(word string) error {
	heard := make([]byte, 64)
	n, err := s.Read(heard)
	if err == nil && string(heard[:n]) != word {
		err = fmt.Errorf("the other proxy said %q, not %q", heard[:n], word)
	}
	return err
}

// inherit takes copies of the running proxy's listeners.
func (p *proxy) inherit(path string) error {
	conn, err := net.DialUnix(successionNetwork, nil, &net.UnixAddr{Name: path, Net: successionNetwork})
	if err != nil {
		return err
	}
	p.predecessor = &succession{conn}
	if err := conn.SetReadDeadline(time.Now().Add(successionTimeout)); err != nil {
		return err
	}
	for uid, rights := make([]byte, 256), make([]byte, unix.CmsgSpace(4)); ; {
		n, rightsLen, _, _, err := conn.ReadMsgUnix(uid, rights)
		if err != nil || string(uid[:n]) == "listed" {
			return err
		}
		listener, err := listenerIn(rights[:rightsLen])
		if err != nil {
			return err
		}
		p.inherited[heirloom{string(uid[:n]), listener.Addr().String()}] = listener
	}
}

// An heirloom names an inherited listener.
type heirloom struct{ uid, address string }

func listenerIn(rights []byte) (*net.TCPListener, error) {
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("a pod came without its listener"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fds[0]), "listener")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// succeed has the old proxy retire. If that has died instead, the lock is free too.
func (p *proxy) succeed() error {
	for key, unused := range p.inherited {
		unused.Close()
		delete(p.inherited, key)
	}
	_ = errors.Join(p.predecessor.SetReadDeadline(time.Now().Add(successionTimeout)), p.predecessor.say("ready"), p.predecessor.expect("released"))
	err := p.takeOffice()
	_ = p.predecessor.say("claimed")
	return err
}

// bequeath returns nil once the successor serves every pod.
func (p *proxy) bequeath(ctx context.Context, successor succession) error {
	defer context.AfterFunc(ctx, func() { successor.Close() })()
	if err := successor.SetDeadline(time.Now().Add(successionTimeout)); err != nil {
		return err
	}
	for _, pod := range p.allPods() {
		for listener := range pod.listeners {
			raw, err := listener.SyscallConn()
			if err == nil {
				err = withFD(raw, func(fd int) error {
					_, _, err := successor.WriteMsgUnix([]byte(pod.UID), unix.UnixRights(fd), nil)
					return err
				})
			}
			if err != nil {
				return err
			}
		}
	}
	if err := successor.say("listed"); err != nil {
		return err
	}
	return successor.expect("ready")
}

// retire takes no more connections, and returns when those that are open have
// ended. Until then they stay subject to changes of policy.
func (p *proxy) retire(ctx context.Context, successor succession) {
	pods := p.allPods()
	for _, pod := range pods {
		pod.stopListening()
	}
	p.leaveOffice()
	p.beginRetiring()
	if p.cfg.Retiring != nil {
		p.cfg.Retiring()
	}
	_ = errors.Join(successor.say("released"), successor.expect("claimed"), successor.SetDeadline(time.Time{})) // either way it is too late to go back
	p.log.Info("proxy succeeded by another; finishing its connections")

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	go func() {
		if successor.expect("stop") == nil {
			p.stop(nil)
		}
	}()
	go func() {
		for _, pod := range pods {
			pod.running.Wait()
		}
		time.AfterFunc(lastBytes, finish)
	}()
	<-ctx.Done()
}
