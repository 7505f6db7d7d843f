// Package probe runs a container's probes and lifecycle hooks.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/panics"
)

const userAgent = "kube-probe/1.37"

// A Target is a running container.
type Target struct {
	IP    string
	Ports []corev1.ContainerPort
	// Exec runs a command in the container, and fails unless it exits with 0.
	Exec func(ctx context.Context, command []string) error
}

// A statusError is an HTTP answer that fails a probe.
type statusError int

func (code statusError) Error() string {
	return fmt.Sprintf("HTTP probe failed with statuscode: %d", int(code))
}

// Hook runs a postStart or preStop hook. As in Kubernetes, any answer to an HTTP one will do.
func (t Target) Hook(ctx context.Context, hook *corev1.LifecycleHandler) error {
	if hook.Sleep == nil {
		err := t.check(ctx, corev1.ProbeHandler{Exec: hook.Exec, HTTPGet: hook.HTTPGet, TCPSocket: hook.TCPSocket})
		if _, answered := errors.AsType[statusError](err); answered {
			return nil
		}
		return err
	}
	if !await.Pause(ctx, time.Duration(hook.Sleep.Seconds)*time.Second) {
		return ctx.Err()
	}
	return nil
}

func (t Target) check(ctx context.Context, how corev1.ProbeHandler) (err error) {
	defer panics.Into(&err)
	switch {
	case how.Exec != nil:
		return t.Exec(ctx, how.Exec.Command)
	case how.HTTPGet != nil:
		return t.get(ctx, how.HTTPGet)
	case how.GRPC != nil:
		return t.askHealth(ctx, how.GRPC)
	case how.TCPSocket != nil:
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address(how.TCPSocket.Host, how.TCPSocket.Port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return nil
}

// address leaves an unknown port name in place, for the dialler to complain of.
func (t Target) address(host string, port intstr.IntOrString) string {
	number := port.String()
	for _, named := range t.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = strconv.Itoa(int(named.ContainerPort))
		}
	}
	return net.JoinHostPort(cmp.Or(host, t.IP), number)
}

func (t Target) get(ctx context.Context, get *corev1.HTTPGetAction) error {
	scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+t.address(get.Host, get.Port)+"/"+strings.TrimPrefix(get.Path, "/"), nil)
	if err != nil {
		return err
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	request.Header.Set("User-Agent", cmp.Or(request.Header.Get("User-Agent"), userAgent))
	request.Header.Set("Accept", cmp.Or(request.Header.Get("Accept"), "*/*"))
	client := http.Client{
		// As in Kubernetes, a probe asks whether a server answers, not who it is.
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Hostname() != request.URL.Hostname() {
				return http.ErrUseLastResponse // a pod does not get to send the node elsewhere
			}
			if len(via) >= 10 {
				return fmt.Errorf("stopped after %d redirects", len(via))
			}
			return nil
		},
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return statusError(response.StatusCode)
	}
	return nil
}

func (t Target) askHealth(ctx context.Context, ask *corev1.GRPCAction) error {
	conn, err := grpc.NewClient("passthrough:///"+t.address("", intstr.FromInt32(ask.Port)),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(userAgent), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: ptr.Deref(ask.Service, "")})
	if err == nil && answer.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		err = fmt.Errorf("service unhealthy (responded with %q)", answer.Status)
	}
	return err
}
