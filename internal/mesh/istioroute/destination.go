package istioroute

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"cluster.local/proa/internal/mesh/route"
)

type destinationRule = Object[*networking.DestinationRule]

type subset struct{ of, name string }

// trafficPolicy is a policy for all ports, or for one.
type trafficPolicy interface {
	GetLoadBalancer() *networking.LoadBalancerSettings
	GetConnectionPool() *networking.ConnectionPoolSettings
	GetOutlierDetection() *networking.OutlierDetection
	GetTls() *networking.ClientTLSSettings
}

func (c *compiler) applyDestinationRules() {
	plain := maps.Clone(c.config.Clusters)
	for _, name := range slices.Sorted(maps.Keys(plain)) {
		c.config.Clusters[name] = c.derive(plain[name], name, "")
	}
	for _, name := range slices.Sorted(maps.Keys(c.subsets)) {
		s := c.subsets[name]
		c.config.Clusters[name] = c.derive(plain[s.of], s.of, s.name)
	}
}

// rulesFor returns the rules with the closest host, in the first of the proxy's,
// the Service's and the root namespace that has any.
func (c *compiler) rulesFor(service route.Service) (found []destinationRule) {
	for _, namespace := range []string{c.proxy.Namespace, service.Namespace, RootNamespace} {
		var bestFit int
		for _, rule := range c.ruled[namespace] {
			host, dr, selector := rule.host, rule.object, rule.object.Spec.GetWorkloadSelector()
			if !route.Covers(host, service.Host) || !c.sees(namespace, dr.Spec.GetExportTo()) ||
				selector != nil && (namespace != c.proxy.Namespace || !selects(selector.GetMatchLabels(), c.proxy.Labels)) {
				continue
			}
			fit := closeness(host)
			if selector != nil {
				fit++
			}
			if fit > bestFit {
				found, bestFit = nil, fit
			}
			if fit == bestFit {
				found = append(found, *dr)
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

// derive applies a Service's rules to the cluster named HOST:PORT, or to a subset of it.
func (c *compiler) derive(cluster route.Cluster, name, subsetName string) route.Cluster {
	if cluster.Service.Name == "" {
		return cluster
	}
	var general *networking.TrafficPolicy
	var chosen *networking.Subset
	broken := false
	rules := c.rulesFor(cluster.Service)
	for _, dr := range rules {
		c.usage.applies(ref(KindDestinationRule, dr))
		general, chosen, broken = cmp.Or(general, dr.Spec.GetTrafficPolicy()), cmp.Or(chosen, subsetOf(dr, subsetName)), broken || dr.Invalid != nil
	}
	cluster.Endpoints = slices.DeleteFunc(slices.Clone(cluster.Endpoints), func(e route.Endpoint) bool {
		return broken || subsetName != "" && (chosen == nil || !selects(chosen.GetLabels(), e.Labels))
	})
	port, _ := strconv.Atoi(name[strings.LastIndexByte(name, ':')+1:])
	outer, inner := forPort(general, port), forPort(chosen.GetTrafficPolicy(), port)
	balance(&cluster, cmp.Or(inner.GetLoadBalancer(), outer.GetLoadBalancer()))
	pool(&cluster, cmp.Or(inner.GetConnectionPool(), outer.GetConnectionPool()))
	cluster.Outlier = outlier(cmp.Or(inner.GetOutlierDetection(), outer.GetOutlierDetection()))
	if !c.originate(&cluster, cmp.Or(inner.GetTls(), outer.GetTls())) {
		cluster.Endpoints = nil
		c.usage.lacks(ref(KindDestinationRule, rules[0]), "its TLS is not supported, or "+c.proxy.Namespace+" lacks its Secret, so "+cluster.Service.Host+" gets no traffic from there")
	}
	if len(cluster.Names) > 0 && (cluster.TLS == nil || cluster.TLS.Unverified) {
		cluster.Endpoints = nil // nothing would check them
	}
	return cluster
}

func subsetOf(dr destinationRule, name string) *networking.Subset {
	for _, s := range dr.Spec.GetSubsets() {
		if s.GetName() == name {
			return s
		}
	}
	return nil
}

// forPort prefers a port's own settings, which inherit nothing.
func forPort(policy *networking.TrafficPolicy, port int) trafficPolicy {
	for _, settings := range policy.GetPortLevelSettings() {
		if int(settings.GetPort().GetNumber()) == port {
			return settings
		}
	}
	return policy
}

func balance(cluster *route.Cluster, settings *networking.LoadBalancerSettings) {
	switch settings.GetSimple().String() {
	case "RANDOM":
		cluster.Balance = route.Random
	case "LEAST_REQUEST", "LEAST_CONN":
		cluster.Balance = route.LeastRequest
	}
	if h := settings.GetConsistentHash(); h != nil {
		cookie := h.GetHttpCookie()
		cluster.Hash = &route.Hash{
			Header: h.GetHttpHeaderName(), Query: h.GetHttpQueryParameterName(), SourceIP: h.GetUseSourceIp(), Cookie: cookie.GetName(), CookiePath: cookie.GetPath(),
		}
		if cookie.GetTtl() != nil {
			cluster.Hash.CookieTTL = new(cookie.GetTtl().AsDuration())
		}
	}
}

func pool(cluster *route.Cluster, settings *networking.ConnectionPoolSettings) {
	tcp, http := settings.GetTcp(), settings.GetHttp()
	cluster.Limits = route.Limits{
		Connections: int(tcp.GetMaxConnections()), ConnectTimeout: tcp.GetConnectTimeout().AsDuration(),
		Pending: int(http.GetHttp1MaxPendingRequests()), Requests: int(http.GetHttp2MaxRequests()),
		RequestsPerConnection: int(http.GetMaxRequestsPerConnection()), IdleTimeout: http.GetIdleTimeout().AsDuration(),
	}
	if http.GetUseClientProtocol() {
		cluster.Protocol = route.Auto
	} else if http.GetH2UpgradePolicy() == networking.ConnectionPoolSettings_HTTPSettings_UPGRADE {
		cluster.Protocol = route.HTTP2
	}
}

func outlier(d *networking.OutlierDetection) *route.Outlier {
	if d == nil {
		return nil
	}
	old := int(d.GetConsecutiveErrors()) //nolint:staticcheck // deprecated, and still written
	o := &route.Outlier{
		ServerErrors: 5, GatewayErrors: cmp.Or(int(d.GetConsecutiveGatewayErrors().GetValue()), old),
		Ejection: cmp.Or(d.GetBaseEjectionTime().AsDuration(), 30*time.Second), MaxPercent: cmp.Or(int(d.GetMaxEjectionPercent()), 10),
	}
	if d.GetConsecutive_5XxErrors() != nil || old > 0 {
		o.ServerErrors = int(d.GetConsecutive_5XxErrors().GetValue())
	}
	return o
}

// originate leaves ISTIO_MUTUAL to the node proxy. It reports whether it can
// make the TLS that is asked for.
func (c *compiler) originate(cluster *route.Cluster, settings *networking.ClientTLSSettings) bool {
	mode := settings.GetMode()
	cluster.Mutual = mode == networking.ClientTLSSettings_ISTIO_MUTUAL
	if mode != networking.ClientTLSSettings_SIMPLE && mode != networking.ClientTLSSettings_MUTUAL {
		return true
	}
	cluster.TLS = &route.ClientTLS{ServerName: settings.GetSni(), Names: settings.GetSubjectAltNames(), Unverified: settings.GetInsecureSkipVerify().GetValue()}
	if len(cluster.TLS.Names) == 0 {
		cluster.TLS.Names = cluster.Names
	}
	cluster.TLS.CAs = c.authority(settings.GetCaCertCredentialName(), settings.GetCredentialName())
	if mode == networking.ClientTLSSettings_MUTUAL {
		cluster.TLS.Certificate = c.keyPair(settings.GetCredentialName())
	}
	wantsCA := settings.GetCaCertCredentialName() != "" || settings.GetCredentialName() != "" && mode == networking.ClientTLSSettings_SIMPLE
	return !refuses(settings) && (!wantsCA || cluster.TLS.CAs != "") && (mode != networking.ClientTLSSettings_MUTUAL || cluster.TLS.Certificate != nil)
}

// keyPair and authority read Secrets of the proxy's own namespace, in either of Istio's layouts.
func (c *compiler) keyPair(name string) *route.KeyPair {
	data := c.Secret(c.proxy.Namespace, name)
	pair := &route.KeyPair{Certificate: cmp.Or(string(data["tls.crt"]), string(data["cert"])), Key: cmp.Or(string(data["tls.key"]), string(data["key"]))}
	if pair.Certificate == "" || pair.Key == "" {
		return nil
	}
	return pair
}

func (c *compiler) authority(own, credential string) string {
	names := []string{credential, credential + "-cacert"}
	if own != "" {
		names = []string{own}
	}
	for _, name := range names {
		data := c.Secret(c.proxy.Namespace, name)
		if bundle := cmp.Or(string(data["ca.crt"]), string(data["cacert"])); bundle != "" && len(data["ca.crl"])+len(data["crl"]) == 0 {
			return bundle
		}
	}
	return ""
}
