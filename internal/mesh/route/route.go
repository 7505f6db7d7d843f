// Package route is the L7 proxy's whole configuration, as one plain value.
//
// The control plane compiles Gateway API, Ingress and Istio's kinds into a
// Config and sends it as JSON; the proxy knows none of those kinds. A Config
// replaces the one before it entirely. Zero values mean "off" or "any".
// Neither side changes a Config once it has been handed over.
package route

import "net/netip"

// Ports that every L7 pod serves.
const (
	MetricsPort = 15020
	MetricsPath = "/stats/prometheus"
	// HealthPort answers 200 at HealthPath from the first Config until SIGTERM.
	HealthPort = 15021
	HealthPath = "/healthz/ready"
)

// HandoverPort is where the node proxy hands a waypoint its connections, on the pod's loopback address.
const HandoverPort = 15088

// Config is everything that one gateway or waypoint does.
type Config struct {
	// Version is opaque. The health port repeats it once the Config is in force.
	Version   string             `json:"version,omitempty"`
	Listeners []Listener         `json:"listeners,omitempty"`
	Clusters  map[string]Cluster `json:"clusters,omitempty"`
	Telemetry Telemetry          `json:"telemetry,omitzero"`
}

// Listener is one socket.
type Listener struct {
	// Address is the IP address to bind; empty means all.
	Address string `json:"address,omitempty"`
	Port    uint16 `json:"port"`
	// ProxyProtocol requires a PROXY v2 header, and believes its source,
	// destination and identity. Only the node proxy may reach such a socket.
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
	// TrustDomain, if set, is that of every identity that is served.
	TrustDomain string `json:"trustDomain,omitempty"`
	// Chains compete for a connection by destination, then by server name. The
	// most specific wins, and the first among equals. With none it is closed.
	Chains []Chain `json:"chains,omitempty"`
}

// Protocol is what a connection speaks, inside any TLS.
type Protocol string

// The protocols. HTTP on a chain accepts HTTP/1.1 and HTTP/2; on a cluster it
// is HTTP/1.1. Auto on a chain is HTTP if the client opens like HTTP, and TCP
// otherwise; on a cluster it is the version that the client used.
const (
	HTTP  Protocol = "HTTP"
	HTTP2 Protocol = "HTTP2"
	TCP   Protocol = "TCP"
	Auto  Protocol = "Auto"
)

// Chain is the treatment of some of a listener's connections.
type Chain struct {
	Name string `json:"name,omitempty"`
	// Destinations are original destinations, for a waypoint. Port 0 is any port.
	Destinations []netip.AddrPort `json:"destinations,omitempty"`
	// ServerNames are exact or start with "*.". Without TLS, they make the
	// chain pass TLS through by SNI.
	ServerNames []string `json:"serverNames,omitempty"`
	// TLS is terminated. A request whose host belongs to another of the
	// listener's chains is then answered with 421.
	TLS      *ServerTLS `json:"tls,omitempty"`
	Protocol Protocol   `json:"protocol"`
	// Port is the port that clients believe they reach, for redirects and
	// policy. It defaults to the port of the (original) destination.
	Port uint16 `json:"port,omitempty"`
	// Hosts route HTTP. A request that matches no rule gets 404.
	Hosts []VirtualHost `json:"hosts,omitempty"`
	// Backends receive TCP. An invalid one closes its share of connections.
	Backends []Backend `json:"backends,omitempty"`
	Policy   Policy    `json:"policy,omitzero"`
	// Telemetry replaces the Config's for this chain.
	Telemetry *Telemetry `json:"telemetry,omitempty"`
}

// KeyPair is a certificate chain and its key, in PEM.
type KeyPair struct {
	Certificate string `json:"certificate"`
	Key         string `json:"privateKey"` // WithoutKeys goes by this name.
}

// ServerTLS says how to terminate TLS.
type ServerTLS struct {
	Certificates []KeyPair `json:"certificates"`
	// ClientCAs, in PEM, makes a valid client certificate a requirement.
	ClientCAs string `json:"clientCAs,omitempty"`
	// ClientOptional admits a client without a certificate, and ClientUnverified
	// also one with an invalid certificate.
	ClientOptional   bool `json:"clientOptional,omitempty"`
	ClientUnverified bool `json:"clientUnverified,omitempty"`
	// ClientNames are DNS or URI names, of which the client must have one.
	ClientNames []string `json:"clientNames,omitempty"`
	// MinVersion and MaxVersion are constants of crypto/tls.
	MinVersion uint16 `json:"minVersion,omitempty"`
	MaxVersion uint16 `json:"maxVersion,omitempty"`
}
