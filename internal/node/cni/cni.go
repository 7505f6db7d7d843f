// Package cni gives the pods of an external runtime the node's own network, by
// answering what the plugin is asked.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/node/cni/plugin"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/panics"
)

// link is the one name that a pod's interface can have.
const link = "eth0"

// A Server is the node's side of the plugin.
type Server struct {
	Socket string
	// The runtime finds networks in ConfDir, and plugins in BinDir.
	ConfDir, BinDir string
	Network         runtime.Network
}

// Run installs the plugin, and serves it until ctx is cancelled.
func (s *Server) Run(ctx context.Context) error {
	os.Remove(s.Socket)
	listener, err := net.Listen("unix", s.Socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := errors.Join(os.Chmod(s.Socket, 0o600), s.install()); err != nil {
		return fmt.Errorf("install the CNI plugin: %w", err)
	}
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var serving sync.WaitGroup
	defer serving.Wait()
	for {
		conn, err := doorman.Accept(listener.Accept)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		serving.Go(func() { s.serve(ctx, conn) })
	}
}

// install leaves a real loopback plugin in its place.
func (s *Server) install() error {
	self, err := os.Executable()
	if err = errors.Join(err, os.MkdirAll(s.BinDir, 0o755), os.MkdirAll(s.ConfDir, 0o755)); err != nil {
		return err
	}
	for _, name := range []string{plugin.Name, plugin.Loopback} {
		path := filepath.Join(s.BinDir, name)
		if _, err := os.Stat(path); name == plugin.Name || errors.Is(err, fs.ErrNotExist) {
			os.Remove(path)
			if err := os.Symlink(self, path); err != nil {
				return err
			}
		}
	}
	// A runtime takes the first network by name, and reads the file as soon as it appears.
	path := filepath.Join(s.ConfDir, "00-proa.conflist")
	text := fmt.Appendf(nil, `{"cniVersion": %q, "name": "proa", "plugins": [{"type": %q, "socket": %q, "capabilities": {"portMappings": true}}]}`+"\n", plugin.Version, plugin.Name, s.Socket)
	return atomicfile.Replace(path, text, 0o644)
}

func (s *Server) serve(ctx context.Context, conn net.Conn) {
	defer panics.Contain()
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var request plugin.Request
	var reply plugin.Reply
	err := json.NewDecoder(conn).Decode(&request)
	if err == nil {
		reply.Result, err = s.answer(ctx, request)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply) // a runtime that hears nothing asks for DEL
}

// config is what matters of the plugin's input.
type config struct {
	PrevResult    result
	RuntimeConfig struct {
		PortMappings []struct {
			HostPort, ContainerPort int32
			Protocol, HostIP        string
		}
	}
}

type result struct {
	Version    string       `json:"cniVersion"`
	Interfaces []resultLink `json:"interfaces"`
	IPs        []resultIP   `json:"ips"`
}

type resultLink struct {
	Name    string `json:"name"`
	Sandbox string `json:"sandbox"`
}

type resultIP struct {
	Address   netip.Prefix `json:"address"`
	Interface int          `json:"interface"`
}

func (s *Server) answer(ctx context.Context, r plugin.Request) ([]byte, error) {
	var c config
	if err := json.Unmarshal(r.Config, &c); err != nil {
		return nil, err
	}
	switch {
	case r.ContainerID == "" || strings.ContainsAny(r.ContainerID, "/ ") || r.ContainerID[0] == '.':
		return nil, fmt.Errorf("CNI_CONTAINERID %q is not an ID", r.ContainerID)
	case r.Command == "DEL":
		return nil, s.Network.Detach(ctx, r.ContainerID)
	case r.IfName != link:
		return nil, fmt.Errorf("proa gives a pod the link %s, not %q", link, r.IfName)
	case r.Command == "ADD":
		return s.add(ctx, r, c)
	case r.Command == "CHECK":
		return nil, netns.Do(r.NetNS, func() error { return check(c.PrevResult) })
	}
	return nil, fmt.Errorf("CNI_COMMAND %q is not one of ADD, DEL, CHECK and VERSION", r.Command)
}

func (s *Server) add(ctx context.Context, r plugin.Request, c config) ([]byte, error) {
	args := map[string]string{}
	for pair := range strings.SplitSeq(r.Args, ";") {
		key, value, _ := strings.Cut(pair, "=")
		args[key] = value
	}
	pod := runtime.Attachment{ID: r.ContainerID, PodUID: args["K8S_POD_UID"], Namespace: args["K8S_POD_NAMESPACE"], Name: args["K8S_POD_NAME"], NetNS: r.NetNS}
	if pod.PodUID == "" || pod.Namespace == "" || pod.Name == "" {
		return nil, errors.New("CNI_ARGS must have K8S_POD_NAMESPACE, K8S_POD_NAME and K8S_POD_UID, by which policy knows a pod")
	}
	for _, m := range c.RuntimeConfig.PortMappings {
		pod.HostPorts = append(pod.HostPorts, &cri.PortMapping{
			Protocol: cri.Protocol(cri.Protocol_value[strings.ToUpper(m.Protocol)]), HostPort: m.HostPort, ContainerPort: m.ContainerPort, HostIp: m.HostIP,
		})
	}
	if err := netns.Do(r.NetNS, func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) }); err != nil {
		return nil, fmt.Errorf("raise the pod's loopback: %w", err)
	}
	addresses, err := s.Network.Attach(ctx, pod)
	if err != nil {
		return nil, err
	}
	answer := result{Version: plugin.Version, Interfaces: []resultLink{{link, r.NetNS}}}
	for _, address := range addresses {
		answer.IPs = append(answer.IPs, resultIP{Address: netip.PrefixFrom(address, address.BitLen())})
	}
	return json.Marshal(answer)
}

// check runs in the pod's network namespace.
func check(given result) error {
	found, err := netlink.LinkByName(link)
	if err != nil {
		return fmt.Errorf("find the pod's link: %w", err)
	}
	held, err := netlink.AddrList(found, netlink.FAMILY_ALL)
	for _, ip := range given.IPs {
		if err == nil && !slices.ContainsFunc(held, func(a netlink.Addr) bool { return a.IP.Equal(ip.Address.Addr().AsSlice()) }) {
			err = fmt.Errorf("the pod has lost its address %s", ip.Address.Addr())
		}
	}
	return err
}
