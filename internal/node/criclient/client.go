// Package criclient drives a container runtime on a CRI socket, such as
// containerd, through the calls that the built-in runtime answers in process.
//
// It adds what such a runtime leaves to its caller: noticing exits where there
// is no stream of events, and rotating logs.
package criclient

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/proxy"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Logs says when a container's log is rotated, and how many files it may have.
type Logs struct {
	MaxSize  int64
	MaxFiles int
}

// A Client is a runtime in another process.
type Client struct {
	runtime cri.RuntimeServiceClient
	images  cri.ImageServiceClient
	logs    Logs
	log     *slog.Logger
}

// New returns a client for a socket's path, with or without unix://. It connects when first used.
func New(socket string, logs Logs, log *slog.Logger) (*Client, error) {
	path := strings.TrimPrefix(socket, "unix://")
	if !filepath.IsAbs(path) {
		return nil, fmt.Errorf("the runtime's socket %q is not an absolute path, such as /run/containerd/containerd.sock", socket)
	}
	conn, err := grpc.NewClient("unix://"+path,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(checked),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestAnswer)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: 5 * time.Second}))
	if err != nil {
		return nil, err
	}
	return &Client{runtime: cri.NewRuntimeServiceClient(conn), images: cri.NewImageServiceClient(conn), logs: logs, log: log.With("socket", path)}, nil
}

// place names a slice for the pod if the runtime has systemd make its cgroups.
func (c *Client) place(ctx context.Context, config *cri.PodSandboxConfig) {
	answer, _ := c.runtime.RuntimeConfig(ctx, &cri.RuntimeConfigRequest{}) // one that cannot say is taken to use cgroupfs
	if linux := answer.GetLinux(); linux != nil && linux.CgroupDriver == cri.CgroupDriver_SYSTEMD {
		config.Linux.CgroupParent = "/kubepods.slice"
	}
}

// RunPodSandbox makes a sandbox.
func (c *Client) RunPodSandbox(ctx context.Context, r *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	c.place(ctx, r.Config)
	return c.runtime.RunPodSandbox(ctx, r)
}

// CreateContainer makes a container.
func (c *Client) CreateContainer(ctx context.Context, r *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	c.place(ctx, r.SandboxConfig)
	for _, mount := range r.Config.Mounts {
		// An old runtime skips the fields that it does not know.
		if mount.Image != nil && !c.listsHandlers(ctx) {
			return nil, status.Error(codes.Unimplemented, "the container runtime is too old for image volumes")
		}
	}
	return c.runtime.CreateContainer(ctx, r)
}

func (c *Client) listsHandlers(ctx context.Context) bool {
	answer, _ := c.runtime.Status(ctx, &cri.StatusRequest{})
	return len(answer.GetRuntimeHandlers()) > 0
}

// UpdatePodSandboxResources is only advice to such a runtime, and may be unknown to it.
func (c *Client) UpdatePodSandboxResources(ctx context.Context, r *cri.UpdatePodSandboxResourcesRequest) (*cri.UpdatePodSandboxResourcesResponse, error) {
	answer, err := c.runtime.UpdatePodSandboxResources(ctx, r)
	if status.Code(err) == codes.Unimplemented {
		return &cri.UpdatePodSandboxResourcesResponse{}, nil
	}
	return answer, err
}

// ServeExec joins a client to a new process in a container.
func (c *Client) ServeExec(w http.ResponseWriter, r *http.Request, request *cri.ExecRequest) {
	answer, err := c.runtime.Exec(r.Context(), request)
	relay(w, r, answer.GetUrl(), err)
}

// ServeAttach joins a client to a container's own streams.
func (c *Client) ServeAttach(w http.ResponseWriter, r *http.Request, request *cri.AttachRequest) {
	answer, err := c.runtime.Attach(r.Context(), request)
	relay(w, r, answer.GetUrl(), err)
}

// ServePortForward joins a client to a pod's ports.
func (c *Client) ServePortForward(w http.ResponseWriter, r *http.Request, request *cri.PortForwardRequest) {
	answer, err := c.runtime.PortForward(r.Context(), request)
	relay(w, r, answer.GetUrl(), err)
}

func relay(w http.ResponseWriter, r *http.Request, address string, err error) {
	var location *url.URL
	if err == nil {
		location, err = url.Parse(address)
	}
	if err != nil {
		responder{}.Error(w, r, err)
		return
	}
	r.Header.Del("Authorization")
	proxy.NewUpgradeAwareHandler(location, nil, false, true, responder{}).ServeHTTP(w, r)
}

type responder struct{}

func (responder) Error(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, status.Convert(err).Message(), http.StatusBadGateway)
}
