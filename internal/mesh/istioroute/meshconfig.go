package istioroute

import (
	"cmp"
	"encoding/json"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/route"
)

// MeshConfig is the part of Istio's mesh configuration that proxies act on.
type MeshConfig struct {
	AccessLogFile      string
	TrustDomain        string
	TrustDomainAliases []string
	DefaultProviders   struct{ Tracing, AccessLogging []string }
	ExtensionProviders []struct {
		Name              string
		EnvoyExtAuthzHTTP *authorizer
		Opentelemetry     *collector
	}
}

type server struct {
	Service string
	Port    json.Number
}

// address drops the namespace that may precede a host.
func (s server) address() string {
	return net.JoinHostPort(s.Service[strings.LastIndex(s.Service, "/")+1:], s.Port.String())
}

type authorizer struct {
	server
	Timeout, PathPrefix             string
	FailOpen                        bool
	StatusOnError                   json.Number
	IncludeHeadersInCheck           []string
	IncludeRequestHeadersInCheck    []string
	IncludeAdditionalHeadersInCheck map[string]string
	HeadersToUpstreamOnAllow        []string
	HeadersToDownstreamOnAllow      []string
	HeadersToDownstreamOnDeny       []string
}

type collector struct {
	server
	HTTP *struct {
		Path    string
		Headers []route.Header
	}
	GRPC struct{ InitialMetadata []route.Header }
}

// ParseMeshConfig reads the key "mesh" of the ConfigMap istio-system/istio. Text
// that it cannot read defines no provider, so CUSTOM policies refuse.
func ParseMeshConfig(text string) MeshConfig {
	var config MeshConfig
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil || json.Unmarshal(converted, &config) != nil {
		return MeshConfig{}
	}
	return config
}

func (m MeshConfig) authorizer(name string) *route.Provider {
	for _, provider := range m.ExtensionProviders {
		if a := provider.EnvoyExtAuthzHTTP; provider.Name == name && a != nil {
			timeout, _ := time.ParseDuration(a.Timeout)
			status, _ := strconv.Atoi(a.StatusOnError.String())
			if status < 200 || status > 599 {
				status = 0
			}
			return &route.Provider{
				Address: a.address(), PathPrefix: a.PathPrefix, Timeout: timeout, FailOpen: a.FailOpen, StatusOnError: status,
				CheckHeaders: slices.Concat(a.IncludeHeadersInCheck, a.IncludeRequestHeadersInCheck), ExtraHeaders: headerList(a.IncludeAdditionalHeadersInCheck),
				UpstreamOnAllow: a.HeadersToUpstreamOnAllow, DownstreamOnAllow: a.HeadersToDownstreamOnAllow, DownstreamOnDeny: a.HeadersToDownstreamOnDeny,
			}
		}
	}
	return nil
}

func (m MeshConfig) collector(names []string) *route.Tracing {
	for _, provider := range m.ExtensionProviders {
		switch c := provider.Opentelemetry; {
		case c == nil || !slices.Contains(names, provider.Name):
		case c.HTTP != nil:
			return &route.Tracing{Address: c.address(), Path: cmp.Or(c.HTTP.Path, "/v1/traces"), Headers: c.HTTP.Headers}
		default:
			return &route.Tracing{Address: c.address(), Headers: c.GRPC.InitialMetadata}
		}
	}
	return nil
}

func headerList(headers map[string]string) (list []route.Header) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		list = append(list, route.Header{Name: name, Value: headers[name]})
	}
	return list
}
