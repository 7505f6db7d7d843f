package local

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

// PauseRole is the command that runs ServePauses.
const PauseRole = "pause-cluster"

// What a pauser can be asked to stop.
const (
	pausePods  = "pods"
	pauseNodes = "nodes"
)

// A pauser is a process apart, so that the cluster resumes even if whoever paused it is killed.
type pauser struct {
	cmd     *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Reader
}

func (c *Cluster) startPauser() (*pauser, error) {
	cmd := daemon.Command(PauseRole, "--data-dir", c.Dir)
	orders, ordersErr := cmd.StdinPipe()
	answers, answersErr := cmd.StdoutPipe()
	if err := errors.Join(ordersErr, answersErr); err != nil {
		return nil, err
	}
	return &pauser{cmd, orders, bufio.NewReader(answers)}, cmd.Start()
}

func (p *pauser) pause(what string) error {
	_, _ = fmt.Fprintln(p.orders, what) // If it has gone, there is no answer either.
	answer, err := p.answers.ReadString('\n')
	if answer = strings.TrimSpace(answer); answer != "" {
		err = errors.New(answer)
	}
	if err != nil {
		return fmt.Errorf("pause the cluster's %s: %w", what, err)
	}
	return nil
}

func (p *pauser) resume() error { return errors.Join(p.orders.Close(), p.cmd.Wait()) }

// ServePauses answers each order with a line, which is empty on success. When the orders end, everything resumes.
func (c *Cluster) ServePauses(orders io.Reader, answers io.Writer) error {
	if err := c.Load(); err != nil {
		return err
	}
	var resumes []func()
	defer func() {
		for _, resume := range resumes {
			resume()
		}
	}()
	for lines := bufio.NewScanner(orders); lines.Scan(); {
		var failures error
		for _, m := range c.Nodes {
			if pid, _ := daemon.Find(c.nodeRunDir(m), m.role()); lines.Text() == pauseNodes && pid != 0 {
				resume, err := pauseProcess(pid)
				resumes, failures = append(resumes, resume), errors.Join(failures, err)
			}
			resume, err := runtime.Pause(c.nodeRunDir(m)) // The second time, those that have started since.
			resumes, failures = append(resumes, resume), errors.Join(failures, err)
		}
		var answer string
		if failures != nil {
			answer = strings.ReplaceAll(failures.Error(), "\n", "; ")
		}
		fmt.Fprintln(answers, answer)
	}
	return nil
}

func pauseProcess(pid int) (resume func(), err error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return func() {}, err
	}
	return func() {
		_ = unix.PidfdSendSignal(fd, unix.SIGCONT, nil, 0) // It may have been killed meanwhile.
		unix.Close(fd)
	}, unix.PidfdSendSignal(fd, unix.SIGSTOP, nil, 0)
}
