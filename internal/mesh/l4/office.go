package l4

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/zds"
)

// Role names the proxy's process and its lock.
const Role = "proxy"

// takeOffice takes what only one proxy of a node can have at a time.
func (p *proxy) takeOffice() error {
	lock, err := daemon.Claim(p.cfg.RunDir, Role)
	if err != nil {
		return err
	}
	listener, err := socket.Listen(successionNetwork, filepath.Join(p.cfg.RunDir, successionSocket))
	if err != nil {
		lock.Close()
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopMetrics := func() {}
	if p.cfg.Metrics != "" {
		stopMetrics = p.serveMetrics(ctx, p.cfg.Metrics)
	}
	p.leaveOffice = func() { cancel(); stopMetrics(); listener.Close(); lock.Close() }
	go func() {
		for {
			conn, err := doorman.Accept(listener.AcceptUnix)
			if err != nil {
				return
			}
			select {
			case p.successors <- succession{conn}:
			case <-ctx.Done():
				conn.Close()
			}
		}
	}()
	return nil
}

// serve obeys the node until ctx ends, or until a successor does and the last
// connection has ended.
func (p *proxy) serve(ctx context.Context) error {
	err := p.takeOffice()
	if errors.Is(err, daemon.ErrRunning) {
		err = p.relieve(ctx)
	}
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		successor := p.follow(ctx)
		if successor.UnixConn == nil {
			break
		}
		if err := p.bequeath(ctx, successor); err != nil {
			p.log.Warn("a new proxy did not take over", "err", err)
			successor.Close()
			continue
		}
		p.retire(ctx, successor)
		break
	}
	if ctx.Err() != nil && p.predecessor != nil {
		_ = p.predecessor.say("stop") // it may have ended long ago
	}
	return nil
}

// relieve leaves the running proxy alone for as long as this one could not do its work.
func (p *proxy) relieve(ctx context.Context) error {
	select {
	case <-p.configured:
	case <-ctx.Done():
		return nil
	case <-time.After(successionTimeout):
		return errors.New("the running proxy stays, since the control plane is away")
	}
	if err := p.inherit(filepath.Join(p.cfg.RunDir, successionSocket)); err != nil {
		return fmt.Errorf("take over from the running proxy: %w", err)
	}
	return nil
}

// follow obeys the node, and returns a successor if one comes before ctx ends.
func (p *proxy) follow(ctx context.Context) (successor succession) {
	following, pause := context.WithCancel(ctx)
	go func() {
		defer pause()
		select {
		case successor = <-p.successors:
		case <-ctx.Done():
		}
	}()
	zds.Follow(following, filepath.Join(p.cfg.RunDir, zds.Socket), p, p.log)
	return successor
}
