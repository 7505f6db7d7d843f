// Package statusport answers, for a pod with a sidecar, those who have no
// identity in the mesh: the node's probes, and Prometheus.
//
// No policy guards the port. So it reaches only the targets that were fixed when
// the pod was made, and of a probe's answer it passes on the status alone.
package statusport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"cluster.local/proa/internal/mesh/route"
)

// The variables that hold JSON for a sidecar, by Istio's names and in its format.
const (
	// ProbesVariable holds a Probe for each path.
	ProbesVariable = "ISTIO_KUBE_APP_PROBERS"
	// ScrapeVariable holds a Scrape.
	ScrapeVariable = "ISTIO_PROMETHEUS_ANNOTATIONS"
)

// A Probe is what the node would have done itself. One of its actions is set.
type Probe struct {
	HTTP *Action `json:"httpGet,omitempty"`
	TCP  *Action `json:"tcpSocket,omitempty"`
	GRPC *Action `json:"grpc,omitempty"`
}

// An Action is aimed at the pod's own address.
type Action struct {
	Port    int32    `json:"port"`
	Path    string   `json:"path,omitempty"`
	Scheme  string   `json:"scheme,omitempty"`
	Headers []Header `json:"httpHeaders,omitempty"`
	Service *string  `json:"service,omitempty"`
}

// A Header is one of an HTTP probe's.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Scrape is what the pod's annotations said to Prometheus.
type Scrape struct {
	Scrape string `json:"scrape"`
	Path   string `json:"path"`
	Port   string `json:"port"`
}

// A Server is the handler of the port. A request ends when its caller gives up.
type Server struct {
	Address string // the pod's
	Probes  map[string]Probe
	// Metrics are the sidecar's own. The application's follow them if Scrape has a port.
	Metrics http.Handler
	Scrape  Scrape
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	probe, ok := s.Probes[r.URL.Path]
	switch {
	case r.URL.Path == route.MetricsPath || r.URL.Path == "/metrics":
		s.serveMetrics(w, r)
		return
	case r.URL.Path == "/quitquitquit": // with which Jobs end Istio's older sidecars; the node ends this one
		return
	case !ok:
		http.NotFound(w, r)
		return
	}
	var err error
	status := http.StatusOK
	switch {
	case probe.HTTP != nil:
		status, err = s.probeHTTP(r, probe.HTTP)
	case probe.GRPC != nil:
		err = s.probeGRPC(r.Context(), probe.GRPC)
	case probe.TCP != nil:
		var conn net.Conn
		if conn, err = new(net.Dialer).DialContext(r.Context(), "tcp", s.at(probe.TCP.Port)); err == nil {
			conn.Close()
		}
	default:
		err = errors.New("the probe has no action")
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else if status >= http.StatusBadRequest {
		w.WriteHeader(status)
	}
}

func (s *Server) at(port int32) string { return net.JoinHostPort(s.Address, strconv.Itoa(int(port))) }

// client does as a kubelet: it believes any certificate, and follows redirects on the same host only.
var client = &http.Client{
	Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
	CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if next.URL.Hostname() != before[0].URL.Hostname() {
			return http.ErrUseLastResponse
		} else if len(before) >= 10 {
			return errors.New("stopped after 10 redirects")
		}
		return nil
	},
}

func (s *Server) probeHTTP(from *http.Request, a *Action) (status int, _ error) {
	scheme := "http"
	if strings.EqualFold(a.Scheme, "https") {
		scheme = "https"
	}
	request, err := http.NewRequestWithContext(from.Context(), http.MethodGet, scheme+"://"+s.at(a.Port)+"/"+strings.TrimPrefix(a.Path, "/"), nil)
	if err != nil {
		return 0, err
	}
	for _, header := range a.Headers {
		request.Header.Add(header.Name, header.Value)
	}
	for name, usual := range map[string]string{"User-Agent": from.UserAgent(), "Accept": "*/*"} {
		if request.Header[name] == nil {
			request.Header.Set(name, usual)
		}
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		return 0, errors.Unwrap(err) // without the URL, whose query may hold a secret
	}
	response.Body.Close()
	return response.StatusCode, nil
}

func (s *Server) probeGRPC(ctx context.Context, a *Action) error {
	conn, err := grpc.NewClient("passthrough:///"+s.at(a.Port), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	request := &healthpb.HealthCheckRequest{}
	if a.Service != nil {
		request.Service = *a.Service
	}
	response, err := healthpb.NewHealthClient(conn).Check(ctx, request)
	if err == nil && response.Status != healthpb.HealthCheckResponse_SERVING {
		return fmt.Errorf("the service is %s", response.Status)
	}
	return err
}

const scrapeTimeout = 10 * time.Second

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	r.Header.Del("Accept-Encoding") // so that the two texts can be joined
	s.Metrics.ServeHTTP(w, r)
	if s.Scrape.Port == "" {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	if err := s.copyMetrics(ctx, w); err != nil {
		fmt.Fprintf(w, "\n# The application's metrics are missing: %q\n", err.Error())
	}
}

func (s *Server) copyMetrics(ctx context.Context, w io.Writer) error {
	path := "/metrics"
	if s.Scrape.Path != "" {
		path = "/" + strings.TrimPrefix(s.Scrape.Path, "/")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(s.Address, s.Scrape.Port)+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "text/plain;version=0.0.4")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(w, response.Body)
	return err
}
