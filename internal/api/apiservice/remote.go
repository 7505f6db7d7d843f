package apiservice

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/transport"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/backend"
)

const (
	callTimeout      = 5 * time.Second
	maxDocumentBytes = 32 << 20
)

// A remote is the extension server of one group version.
type remote struct {
	version   schema.GroupVersion
	spec      registrationv1.APIServiceSpec
	target    backend.Target
	backends  *backend.Resolver
	transport *http.Transport
	log       *slog.Logger

	available atomic.Bool
	probed    probe // belongs to the upkeep
}

func (a *Aggregator) newRemote(spec registrationv1.APIServiceSpec) *remote {
	r := &remote{
		version: schema.GroupVersion{Group: spec.Group, Version: spec.Version}, spec: spec, backends: a.config.Backends, log: a.log,
		target: backend.Target{Namespace: spec.Service.Namespace, Name: spec.Service.Name, Port: ptr.Deref(spec.Service.Port, 443)},
	}
	trust := &tls.Config{
		ServerName: r.target.Name + "." + r.target.Namespace + ".svc", InsecureSkipVerify: spec.InsecureSkipTLSVerify,
		Certificates: []tls.Certificate{a.config.Identity}, MinVersion: tls.VersionTLS12,
	}
	if len(spec.CABundle) > 0 {
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM(spec.CABundle) // A bad bundle trusts nobody, which the probe reports.
	}
	// HTTP/1.1 alone, so that connections can be upgraded.
	r.transport = &http.Transport{
		DialContext: r.backends.Tunnel.Dial, TLSClientConfig: trust, TLSHandshakeTimeout: callTimeout,
		MaxIdleConnsPerHost: 25, IdleConnTimeout: 90 * time.Second, DisableCompression: true,
	}
	return r
}

func (r *remote) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	server, err := r.backends.ResolveEndpoint(r.target.Namespace, r.target.Name, r.target.Port)
	if err != nil || !r.available.Load() {
		http.Error(w, "service unavailable", http.StatusServiceUnavailable)
		return
	}
	who, _ := request.UserFrom(req.Context())
	proxy := httputil.ReverseProxy{
		Transport: r.transport, FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(server)
			p.SetXForwarded()
			p.Out.Host = r.transport.TLSClientConfig.ServerName
			transport.SetAuthProxyHeaders(p.Out, who.GetName(), who.GetUID(), who.GetGroups(), who.GetExtra())
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("error trying to reach service: %v", err), http.StatusServiceUnavailable)
		},
		ErrorLog: slog.NewLogLogger(r.log.Handler(), slog.LevelDebug),
	}
	proxy.ServeHTTP(w, req)
}

// fetch reads a JSON document from one of the servers, in the aggregator's name.
func (r *remote) fetch(ctx context.Context, address, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	transport.SetAuthProxyHeaders(req, "system:kube-aggregator", "", []string{user.SystemPrivilegedGroup}, nil)
	response, err := r.transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("failing or missing response from %s: %w", req.URL, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("bad status from %s: %d", req.URL, response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes))
}
