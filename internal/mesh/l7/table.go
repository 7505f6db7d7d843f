package l7

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// compiler turns one route.Config into tables, which are never changed.
type compiler struct {
	proxy     *Proxy
	clusters  map[string]*cluster
	exporters []exporter
	faults    []error
}

func (c *compiler) check(what string, err error) bool {
	if err != nil {
		c.faults = append(c.faults, fmt.Errorf("%s: %w", what, err))
	}
	return err == nil
}

// table is one listener's configuration.
type table struct {
	proxyProtocol bool
	trustDomain   string
	// behindMesh says that the client's address and identity come from a node
	// proxy, and guard that the requests are only to be judged.
	behindMesh, guard bool
	byDestination     map[netip.AddrPort][]*chain
	anywhere          []*chain
}

type chain struct {
	route.Chain
	tls          *tls.Config
	verifyClient func(tls.ConnectionState) error
	policy       *access.Policy
	// hosts has exact names, and wildcards as ".suffix".
	hosts    map[string][]rule
	anyHost  []rule
	backends backends
	reporter reporter
}

type rule struct {
	route.Rule
	matches  func(*request) bool
	filters  filters
	backends backends
}

type backend struct {
	weight  uint64
	cluster *cluster
	filters filters
}

type backends struct {
	list  []backend
	total uint64
}

type filters struct {
	route.Filters
	// pattern is that of the path's rewrite or redirect.
	pattern *regexp.Regexp
	mirrors []*cluster
	origins []func(string) bool
}

func (c *compiler) table(spec route.Listener, telemetry route.Telemetry) *table {
	t := &table{proxyProtocol: spec.ProxyProtocol, behindMesh: spec.ProxyProtocol || c.proxy.client, trustDomain: spec.TrustDomain, byDestination: map[netip.AddrPort][]*chain{}}
	for _, chainSpec := range spec.Chains {
		ch := c.chain(chainSpec, telemetry)
		for _, destination := range ch.Destinations {
			t.byDestination[destination] = append(t.byDestination[destination], ch)
		}
		if len(ch.Destinations) == 0 {
			t.anywhere = append(t.anywhere, ch)
		}
	}
	return t
}

func (c *compiler) chain(spec route.Chain, telemetry route.Telemetry) *chain {
	ch := &chain{Chain: spec, policy: access.Compile(spec.Policy, c.proxy.services), hosts: map[string][]rule{}, backends: c.backends(spec.Backends)}
	if spec.Telemetry != nil {
		telemetry = *spec.Telemetry
	}
	ch.reporter = c.reporter(telemetry)
	if spec.TLS != nil {
		var err error
		ch.tls, ch.verifyClient, err = serverTLS(*spec.TLS, spec.Protocol)
		c.check("listener "+spec.Name, err)
	}
	for _, host := range slices.Backward(spec.Hosts) {
		rules := make([]rule, len(host.Rules))
		for i, r := range host.Rules {
			rules[i] = rule{r, c.match(r.Match), c.filters(r.Filters), c.backends(r.Backends)}
		}
		if len(host.Names) == 0 || slices.Contains(host.Names, "*") {
			ch.anyHost = rules
		}
		for _, name := range host.Names {
			ch.hosts[strings.ToLower(strings.TrimPrefix(name, "*"))] = rules
		}
	}
	return ch
}

func (c *compiler) backends(specs []route.Backend) (b backends) {
	for _, spec := range specs {
		b.list = append(b.list, backend{uint64(spec.Weight), c.clusters[spec.Cluster], c.filters(spec.Filters)})
		b.total += uint64(spec.Weight)
	}
	return b
}

func (c *compiler) filters(spec route.Filters) filters {
	f := filters{Filters: spec}
	var pattern string
	if spec.Redirect != nil {
		pattern = spec.Redirect.Path.Pattern
	} else if spec.Rewrite != nil {
		pattern = spec.Rewrite.Path.Pattern
	}
	if pattern != "" {
		var err error
		if f.pattern, err = regexp.Compile(pattern); !c.check("rewrite", err) {
			return filters{Filters: route.Filters{Respond: &route.Response{Status: 500}}}
		}
	}
	for _, mirror := range spec.Mirrors {
		f.mirrors = append(f.mirrors, c.clusters[mirror.Cluster])
	}
	if spec.CORS != nil {
		for _, origin := range spec.CORS.Origins {
			f.origins = append(f.origins, c.origin(origin))
		}
	}
	return f
}

// understands reports whether the table's policies could name an identity. They
// cannot while the trust domain changes, and a DENY would then miss it.
func (t *table) understands(identity string) bool {
	domain, _, _ := access.SplitIdentity(identity)
	return t.trustDomain == "" || domain == t.trustDomain
}

func (t *table) candidates(destination netip.AddrPort) []*chain {
	for _, key := range [...]netip.AddrPort{destination, netip.AddrPortFrom(destination.Addr(), 0)} {
		if chains := t.byDestination[key]; chains != nil {
			return chains
		}
	}
	return t.anywhere
}

func (t *table) wantsServerName(destination netip.AddrPort) bool {
	return slices.ContainsFunc(t.candidates(destination), func(ch *chain) bool { return ch.TLS != nil || len(ch.ServerNames) > 0 })
}

func (t *table) choose(destination netip.AddrPort, serverName string) (best *chain) {
	bestFit := 0
	for _, ch := range t.candidates(destination) {
		if fit := ch.fit(serverName); fit > bestFit {
			best, bestFit = ch, fit
		}
	}
	return best
}

// fit is 0 for a name that is not the chain's, and higher the closer it is.
func (ch *chain) fit(serverName string) (fit int) {
	const exact = 1 << 16
	if len(ch.ServerNames) == 0 {
		return 1
	}
	for _, name := range ch.ServerNames {
		if strings.EqualFold(name, serverName) {
			return exact
		}
		if suffix, wild := strings.CutPrefix(name, "*"); wild && strings.HasSuffix(serverName, strings.ToLower(suffix)) {
			fit = max(fit, len(name))
		}
	}
	return fit
}

func (ch *chain) rulesFor(hostname string) []rule {
	for name := hostname; name != ""; {
		if rules, ok := ch.hosts[name]; ok {
			return rules
		}
		dot := strings.IndexByte(name[1:], '.')
		if dot < 0 {
			break
		}
		name = name[1+dot:]
	}
	return ch.anyHost
}

func (b *backends) pick() *backend {
	if b.total == 0 {
		return nil
	}
	n := rand.Uint64N(b.total)
	for i := range b.list {
		if n < b.list[i].weight {
			return &b.list[i]
		}
		n -= b.list[i].weight
	}
	return nil
}
