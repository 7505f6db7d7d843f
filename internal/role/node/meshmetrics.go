package node

import (
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/network/podnet"
)

// meshMetrics passes on those of the node's proxy, which is no pod that the API could reach.
func (w wiring) meshMetrics() http.Handler {
	proxy := netip.AddrPortFrom(podnet.Gateway(w.PodCIDRs[0]), route.MetricsPort)
	return &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Header = &url.URL{Scheme: "http", Host: proxy.String(), Path: route.MetricsPath}, http.Header{}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "the node's mesh proxy does not answer: "+err.Error(), http.StatusServiceUnavailable)
		},
	}
}
