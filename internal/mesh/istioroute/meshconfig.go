package istioroute

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/spiffe"
)

// MeshConfig is the part of Istio's mesh configuration that proxies act on.
type MeshConfig struct {
	// Invalid says why the text was set aside.
	Invalid error `json:"-"`

	AccessLogFile         string
	TrustDomain           string
	TrustDomainAliases    []string
	DefaultProviders      struct{ Tracing, AccessLogging []string }
	OutboundTrafficPolicy struct{ Mode string }
	ExtensionProviders    []struct {
		Name              string
		EnvoyExtAuthzHTTP *authorizer
		EnvoyExtAuthzGRPC *authorizer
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
	if err == nil {
		err = json.Unmarshal(converted, &config)
	}
	for _, domain := range config.Domains() {
		if domain == "" || strings.Trim(domain, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "" {
			err = fmt.Errorf("the trust domain %q may hold only lower-case letters, digits, dots, dashes and underscores", domain)
		}
	}
	if err != nil {
		return MeshConfig{Invalid: err}
	}
	return config
}

// Domain returns the trust domain.
func (m MeshConfig) Domain() string { return cmp.Or(m.TrustDomain, spiffe.TrustDomain) }

// Domains returns the trust domain, and then its aliases.
func (m MeshConfig) Domains() []string { return append([]string{m.Domain()}, m.TrustDomainAliases...) }

// Identity returns that of a service account.
func (m MeshConfig) Identity(namespace, account string) spiffe.ID {
	return spiffe.New(namespace, account).In(m.Domain())
}

// Localize writes the trust domain's own name in a principal, or for a domain,
// that has an alias. As in Istio, cluster.local is always one.
func (m MeshConfig) Localize(principal string) string {
	if domain, _, _ := strings.Cut(principal, "/"); domain == spiffe.TrustDomain || slices.Contains(m.TrustDomainAliases, domain) {
		return m.Domain() + principal[len(domain):]
	}
	return principal
}

// HasAuthorizer reports whether a CUSTOM policy can name the provider.
func (m MeshConfig) HasAuthorizer(name string) bool { return m.authorizer(name) != nil }

func (m MeshConfig) authorizer(name string) *route.Provider {
	for _, provider := range m.ExtensionProviders {
		if a := cmp.Or(provider.EnvoyExtAuthzHTTP, provider.EnvoyExtAuthzGRPC); provider.Name == name && a != nil {
			timeout, _ := time.ParseDuration(a.Timeout)
			status, _ := strconv.Atoi(a.StatusOnError.String())
			if status < 200 || status > 599 {
				status = 0
			}
			return &route.Provider{
				Address: a.address(), GRPC: provider.EnvoyExtAuthzHTTP == nil, PathPrefix: a.PathPrefix, Timeout: timeout, FailOpen: a.FailOpen, StatusOnError: status,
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
