package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

const self = "/proc/self/exe"

// Program is this program's file, on a read-only mount that is attached nowhere
// and so can never be made writable. A container that gets hold of the
// /proc/PID/exe of a process started from it cannot change the file.
type Program struct{ fd int }

// OpenProgram returns the running program. If its file cannot be reached in this
// mount namespace, as when it has been replaced, it uses a copy made in dir.
func OpenProgram(dir string) (*Program, error) {
	running, err := os.Stat(self)
	if err != nil {
		return nil, err
	}
	file, _ := os.Readlink(self)
	for _, candidate := range []string{self, file} {
		if p, err := seal(candidate); err == nil {
			if info, err := os.Stat(p.Path()); err == nil && os.SameFile(info, running) {
				return p, nil
			}
			p.Close()
		}
	}
	duplicate := path.Join(dir, "program")
	defer os.Remove(duplicate)
	if err := copyProgram(duplicate); err != nil {
		return nil, fmt.Errorf("copy the running program: %w", err)
	}
	return seal(duplicate)
}

func seal(file string) (*Program, error) {
	t, err := detach(Mount{Source: file, Destination: "a read-only place", ReadOnly: true, Propagation: unix.MS_PRIVATE})
	if err != nil {
		return nil, err
	}
	defer unix.Close(t.fd) // unmounts it, for good
	fd, err := unix.Open((&Program{t.fd}).Path(), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Program{fd}, nil
}

func copyProgram(file string) error {
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	_ = os.Remove(file) // left by a crash, if there at all
	to, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Chmod(0o555), to.Close())
}

// Send sends a message that carries the program.
func (p *Program) Send(conn *wire.Conn, kind wire.Kind, data []byte) error {
	return conn.Send(kind, data, p.fd)
}

// Path is a name by which this process's children can execute the program.
func (p *Program) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.fd) }

// Close releases the program; processes started from it are unaffected.
func (p *Program) Close() error { return unix.Close(p.fd) }
