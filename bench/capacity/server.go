package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// A server is a local cluster's, with simulated nodes.
type server struct {
	proa, dir  string
	nodes, pid int
	config     *rest.Config
}

func newServer(proa string, nodes int) (*server, error) {
	dir, err := os.MkdirTemp("", "proa-capacity-")
	return &server{proa: proa, dir: dir, nodes: nodes}, err
}

func (s *server) run(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, s.proa, append(args, "--data-dir", s.dir+"/cluster")...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+s.dir+"/kubeconfig"), os.Stderr
	return cmd.Output()
}

func (s *server) up(ctx context.Context) (err error) {
	if _, err := s.run(ctx, "up", "--simulated-nodes", strconv.Itoa(s.nodes)); err != nil {
		return err
	}
	if s.config, err = clientcmd.BuildConfigFromFlags("", s.dir+"/kubeconfig"); err != nil {
		return err
	}
	s.config.QPS, s.config.ContentType = -1, runtime.ContentTypeProtobuf
	s.config.Dial = new(net.Dialer).DialContext // so that each client has a connection of its own
	text, err := s.run(ctx, "status", "-o", "json")
	if err != nil {
		return err
	}
	var status struct {
		Processes []struct {
			Role string
			PID  int
		}
	}
	err = json.Unmarshal(text, &status)
	for _, process := range status.Processes {
		if process.Role == "server" {
			s.pid = process.PID
		}
	}
	return err
}

func (s *server) client() kubernetes.Interface { return kubernetes.NewForConfigOrDie(s.config) }

// kill returns once the process has gone.
func (s *server) kill() error {
	process, err := unix.PidfdOpen(s.pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	for err = unix.PidfdSendSignal(process, syscall.SIGKILL, nil, 0); err == nil || errors.Is(err, unix.EINTR); {
		if _, err = unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, -1); err == nil {
			break
		}
	}
	return err
}

func (s *server) remove() error {
	_, err := s.run(context.Background(), "down", "--purge")
	return errors.Join(err, os.RemoveAll(s.dir))
}

func (s *server) proc(file string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.pid, file))
	if err != nil {
		log.Panicf("the server has gone: %v", err)
	}
	return string(text)
}

func (s *server) mebibytes(file, key string) float64 {
	kibibytes, _ := strconv.ParseFloat(regexp.MustCompile(key + `:\s+(\d+) kB`).FindStringSubmatch(s.proc(file))[1], 64) // They are digits.
	return kibibytes / 1024
}

func (s *server) cpu() (used time.Duration) {
	const user, system, tick = 13, 14, 10 * time.Millisecond
	for _, field := range strings.Fields(s.proc("stat"))[user : system+1] {
		ticks, _ := strconv.Atoi(field)
		used += time.Duration(ticks) * tick
	}
	return used
}

func (s *server) storeMiB() (size float64) {
	_ = filepath.WalkDir(s.dir, func(_ string, entry fs.DirEntry, err error) error { // Other files come and go.
		if err == nil && entry.Name() == "db" {
			if info, err := entry.Info(); err == nil {
				size = float64(info.Size()) / (1 << 20)
			}
		}
		return nil
	})
	return size
}
