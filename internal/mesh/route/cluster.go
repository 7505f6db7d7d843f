package route

import (
	"net/netip"
	"time"
)

// Backend is a share of traffic.
type Backend struct {
	// Cluster is a key of Config.Clusters. Any other name makes the backend
	// invalid: its share gets 500. A cluster without endpoints gives 503.
	Cluster string `json:"cluster,omitempty"`
	// Weight 0 gets nothing.
	Weight uint32 `json:"weight"`
	Filters
}

// Cluster is a set of endpoints, and the way to talk to them.
type Cluster struct {
	Service   Service    `json:"service,omitzero"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Forbidden addresses are not dialled, whichever name leads to them.
	Forbidden []netip.Prefix `json:"forbidden,omitempty"`
	// Names are those of which a server must prove one. They serve to compile TLS, and are not sent.
	Names []string `json:"-"`
	// Mutual says that a rule asks for the mesh's own TLS. It is not sent, since a proxy always has that.
	Mutual bool `json:"-"`
	// OriginalDestination dials the address that the client dialled.
	OriginalDestination bool `json:"originalDestination,omitempty"`
	// Protocol defaults to HTTP. gRPC requests use HTTP/2 whatever it says, and
	// upgrades HTTP/1.1.
	Protocol Protocol   `json:"protocol,omitempty"`
	TLS      *ClientTLS `json:"tls,omitempty"`
	Balance  Balance    `json:"balance,omitempty"`
	Hash     *Hash      `json:"hash,omitempty"`
	Limits   Limits     `json:"limits,omitzero"`
	Outlier  *Outlier   `json:"outlier,omitempty"`
}

// Service names a cluster in telemetry.
type Service struct {
	Host      string `json:"host,omitempty"`
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Entry says that it is a host of a ServiceEntry.
	Entry bool `json:"entry,omitempty"`
}

// Endpoint is one server.
type Endpoint struct {
	// Address is an IP address or a DNS name, and a port. "*.suffix" stands for
	// the host or server name that the client asked for, if that has the suffix,
	// and an empty host for the address that it dialled.
	Address string `json:"address"`
	// Labels are the pod's. They serve to compile subsets, and are not sent.
	Labels   map[string]string `json:"-"`
	Workload Workload          `json:"workload,omitzero"`
}

// Balance is the way to choose an endpoint.
type Balance string

// The ways to balance.
const (
	RoundRobin   Balance = ""
	LeastRequest Balance = "LeastRequest"
	Random       Balance = "Random"
)

// Hash keeps requests with the same key on the same endpoint. One key is set.
type Hash struct {
	Header   string `json:"header,omitempty"`
	Query    string `json:"query,omitempty"`
	SourceIP bool   `json:"sourceIP,omitempty"`
	Cookie   string `json:"cookie,omitempty"`
	// CookieTTL makes the proxy issue a missing cookie; 0 is for the session.
	CookieTTL  *time.Duration `json:"cookieTTL,omitempty"`
	CookiePath string         `json:"cookiePath,omitempty"`
}

// Limits bound one proxy's use of a cluster. What exceeds them gets 503.
type Limits struct {
	// Connections bounds TCP connections and HTTP/1.1 requests in progress.
	// Pending more requests may wait their turn; 0 is any number.
	Connections int `json:"connections,omitempty"`
	Pending     int `json:"pending,omitempty"`
	// Requests bounds the requests in progress, of any version.
	Requests              int           `json:"requests,omitempty"`
	RequestsPerConnection int           `json:"requestsPerConnection,omitempty"`
	ConnectTimeout        time.Duration `json:"connectTimeout,omitempty"`
	IdleTimeout           time.Duration `json:"idleTimeout,omitempty"`
}

// Outlier sets aside an endpoint that fails several times in a row.
type Outlier struct {
	// ServerErrors counts 5xx and failed connections; GatewayErrors only 502 to 504 and those.
	ServerErrors  int `json:"serverErrors,omitempty"`
	GatewayErrors int `json:"gatewayErrors,omitempty"`
	// Ejection is multiplied by the number of ejections in a row.
	Ejection time.Duration `json:"ejection"`
	// MaxPercent of the endpoints may be set aside at once.
	MaxPercent int `json:"maxPercent"`
}

// ClientTLS says how to originate TLS.
type ClientTLS struct {
	// ServerName defaults to the request's host.
	ServerName string `json:"serverName,omitempty"`
	// CAs are in PEM; none means the system's.
	CAs string `json:"cas,omitempty"`
	// Names are DNS or URI names, of which the server must have one, in place of ServerName.
	Names       []string `json:"names,omitempty"`
	Certificate *KeyPair `json:"certificate,omitempty"`
	Unverified  bool     `json:"unverified,omitempty"`
}
