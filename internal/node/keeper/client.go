package keeper

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// attempts is how many keepers may die under one request before it fails.
const attempts = 3

// Client talks to a node's keeper, and starts one whenever there is none.
// Every request may be repeated.
type Client struct {
	RunDir, LogDir string
	Program        *launch.Program

	spawning sync.Mutex
}

// Start returns once the task has a Started or an Exit record.
func (c *Client) Start(ctx context.Context, t Task) error { return c.call(ctx, startRequest, t) }

// HoldOutput keeps a task's FIFOs open until release is called. Otherwise, were
// the task to end between one keeper and the next, its last output would go with them.
func HoldOutput(t Task) (release func()) {
	var held []int
	for _, name := range streamNames[1:] {
		if fd, err := unix.Open(filepath.Join(t.Dir, name), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			held = append(held, fd)
		}
	}
	return func() {
		for _, fd := range held {
			unix.Close(fd)
		}
	}
}

// Wait returns the record of a started task's end, once there is one.
func (c *Client) Wait(ctx context.Context, t Task) (Exit, error) {
	if err := c.call(ctx, waitRequest, t); err != nil {
		return Exit{}, err
	}
	return wire.Load[Exit](filepath.Join(t.Dir, exitFile))
}

// ReopenLog makes the keeper write to a new file at the task's LogPath.
func (c *Client) ReopenLog(ctx context.Context, t Task) error {
	return c.call(ctx, reopenLogRequest, t)
}

func (c *Client) call(ctx context.Context, kind wire.Kind, t Task) error {
	conn, err := c.request(ctx, kind, t)
	if err != nil {
		return err
	}
	return conn.Close()
}

// request returns the connection on which the keeper has agreed.
func (c *Client) request(ctx context.Context, kind wire.Kind, t Task) (*wire.Conn, error) {
	data, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	var lost error
	for range attempts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		conn, err := c.dial()
		if err != nil {
			return nil, fmt.Errorf("reach the keeper: %w", err)
		}
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		var reply wire.Message
		if lost = c.Program.Send(conn, kind, data); lost == nil {
			reply, lost = conn.Receive()
		}
		stop()
		if lost == nil && reply.Kind == doneReply {
			return conn, nil
		}
		conn.Close()
		if lost == nil {
			return nil, errors.New(string(reply.Data))
		}
	}
	return nil, fmt.Errorf("the keeper keeps dying; see %s: %w", c.logPath(), lost)
}

func (c *Client) logPath() string { return filepath.Join(c.LogDir, "keeper.log") }

func (c *Client) dial() (*wire.Conn, error) {
	socket := filepath.Join(c.RunDir, "keeper.sock")
	c.spawning.Lock()
	defer c.spawning.Unlock()
	conn, err := wire.Dial(socket)
	if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ENOENT) {
		return conn, err
	}
	// The keeper inherits a socket that already listens, so there is nothing to wait for.
	listener, err := wire.Listen(socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := c.spawn(listener); err != nil {
		return nil, err
	}
	return wire.Dial(socket)
}

func (c *Client) spawn(listener *os.File) error {
	if err := os.MkdirAll(c.LogDir, 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(c.logPath(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := daemon.Command(Role, c.RunDir)
	cmd.Path = c.Program.Path()
	cmd.Env = []string{"GOMAXPROCS=2", "GOGC=25"} // small, however large the machine
	cmd.Stderr, cmd.ExtraFiles = log, []*os.File{listener}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // its clients notice its death by their connections
	return nil
}

// Attachment is a connection to a running task's streams.
type Attachment struct{ conn *wire.Conn }

// Attach connects to the task. Output from then on goes to the Attachment too.
func (c *Client) Attach(ctx context.Context, t Task) (*Attachment, error) {
	conn, err := c.request(ctx, attachRequest, t)
	if err != nil {
		return nil, err
	}
	return &Attachment{conn}, nil
}

// SendInput copies r to the task's standard input.
func (a *Attachment) SendInput(r io.Reader) error {
	buf := make([]byte, 32<<10)
	// The first message is empty: it says that this client is a source of input.
	for n, ended := 0, error(nil); ; n, ended = r.Read(buf) {
		if err := a.conn.Send(stdinData, buf[:n]); err != nil {
			return err
		}
		if ended != nil {
			return a.conn.Send(stdinEnd, nil)
		}
	}
}

// Resize sets the size of the task's terminal.
func (a *Attachment) Resize(width, height uint16) error {
	return a.conn.Send(resizeData, binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, width), height))
}

// ReceiveOutput copies output to the writers that are not nil, until the task ends.
func (a *Attachment) ReceiveOutput(stdout, stderr io.Writer) error {
	for {
		m, err := a.conn.Receive()
		switch {
		case errors.Is(err, unix.ECONNRESET):
			continue // the task ended with input unread; its last output follows
		case err != nil:
			return fmt.Errorf("the connection to the keeper was lost: %w", err)
		case m.Kind == stdoutData && stdout != nil:
			_, err = stdout.Write(m.Data)
		case m.Kind == stderrData && stderr != nil:
			_, err = stderr.Write(m.Data)
		case m.Kind == doneReply:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Close detaches.
func (a *Attachment) Close() error { return a.conn.Close() }
