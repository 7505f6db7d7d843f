package why

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/route"
)

// mostProxies ends a trip whose routes lead in a circle.
const mostProxies = 5

// enter hands a request to a gateway or a waypoint.
func (j *journey) enter(t trip, proxy *corev1.Pod, peer l7.Peer, waypoint bool) error {
	config, err := j.routesOf(proxy)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(config.Listeners, func(l route.Listener) bool {
		return l.ProxyProtocol == waypoint && (waypoint || l.Port == peer.Destination.Port())
	})
	if i < 0 {
		return j.end(t, Failed, nameOf(proxy)+" has no listener for this port", "See the Gateway's status with `proa why gateway/NAME`.")
	}
	forecast, err := l7.ForecastOn(j.ctx, config.Listeners[i], config.Clusters, j.options(), peer, t.request)
	return j.routed(t, proxy, peer, forecast, err)
}

// judge ends a trip that a proxy's policy refuses, and hands any other on.
func (j *journey) judge(t trip, peer l7.Peer, f l7.Forecast, failure error, onward func(trip) error) error {
	asked := t.request.Method + " " + t.request.Path
	if f.TCP {
		asked = ""
	} else if f.Rule == nil && failure == nil {
		t.Status = f.Outcomes[0].Status
	}
	switch wanted := j.wanted.Swap(nil); {
	case errors.Is(failure, l7.ErrExpectsTLS):
		return j.end(t, Unknown, "the listener expects TLS, and this prediction is for plain HTTP", "Ask about a port without TLS.")
	case failure != nil:
		return j.end(t, Failed, failure.Error(), "See the Gateway's status with `proa why gateway/NAME`.")
	case wanted != nil:
		t.Status = 0
		return j.end(t, Unknown, "it depends on the authorizer or key server at "+*wanted+", which was not asked", "Send the request, and read the proxy's access log.")
	case f.Verdict.Status == http.StatusUnauthorized:
		return j.end(t.step("RequestAuthentication", "401"), Denied, "a RequestAuthentication refuses it: "+f.Verdict.Body, "Send a valid token: --header 'Authorization: Bearer TOKEN'.")
	case f.Verdict.Status != 0 && f.Verdict.Policy != "none" && f.Verdict.Policy != f.Policy.Policy:
		return j.end(t, Denied, "the CUSTOM AuthorizationPolicy "+f.Verdict.Policy+" has no authorizer to ask", "Name its provider in the mesh's extensionProviders.")
	case f.Verdict.Status != 0:
		return j.unauthorized(t, f.Policy, peer, asked)
	}
	switch t = authorized(t, f.Policy); t.Status {
	case 0:
		return onward(t)
	case http.StatusNotFound:
		return j.end(t.step("route", "404"), Failed, fmt.Sprintf("no route matches %s for the host %s", asked, t.request.Host), "Add a rule that matches, or one without matches as the default.")
	}
	return j.end(t, Failed, fmt.Sprintf("the proxy answers %d %s", t.Status, http.StatusText(t.Status)), "Check the method's case, and the escapes in the path.")
}

func authorized(t trip, e authz.Explanation) trip {
	if e.Policy == "" {
		return t.step("authorization", "allowed: no ALLOW policy applies, and no DENY matches")
	}
	return t.step("authorization", fmt.Sprintf("allowed by rule %d of AuthorizationPolicy %s", e.Rule, e.Policy))
}

// unauthorized takes what was asked, or nothing if only the connection was judged.
func (j *journey) unauthorized(t trip, e authz.Explanation, peer l7.Peer, asked string) error {
	who := cmp.Or(strings.TrimPrefix(peer.Identity, "spiffe://"), "a client without an identity")
	what := fmt.Sprintf("%s from %s", cmp.Or(asked, fmt.Sprint("port ", peer.Destination.Port())), who)
	if t = t.step("authorization", "the connection is reset"); t.Status != 0 {
		t.Steps[len(t.Steps)-1].Says = fmt.Sprint("the proxy answers ", t.Status)
	}
	if e.Denies {
		return j.end(t, Denied, fmt.Sprintf("rule %d of AuthorizationPolicy %s denies %s", e.Rule, e.Policy, what), "Narrow that rule, or delete the policy. No ALLOW overrides a DENY.")
	}
	return j.end(t, Denied, fmt.Sprintf("no rule of AuthorizationPolicy %s allows %s", some(e.Allows), what), "Add a rule for "+what+", to that policy or to a new ALLOW policy on the same target.")
}

// routed follows a request out of the pod whose proxy has routed it.
func (j *journey) routed(t trip, from *corev1.Pod, peer l7.Peer, f l7.Forecast, failure error) error {
	if t.proxies++; t.proxies > mostProxies {
		return j.end(t, Failed, "the routes lead in a circle", "Point the route at a Service that is not the gateway's own.")
	}
	return j.judge(t, peer, f, failure, func(t trip) error {
		if f.Rule != nil {
			t = t.step("route", describe(f.Rule))
		}
		for i, outcome := range f.Outcomes {
			part := t
			part.Share, part.Status, part.route = t.Share*outcome.Share, outcome.Status, fmt.Sprint(t.route, i, " ")
			if err := j.forward(part, from, peer, f.TCP, outcome); err != nil {
				return err
			}
		}
		return nil
	})
}

func describe(rule *route.Rule) string {
	text := "no route is written, so the default applies"
	if rule.Name != "" {
		text = "the rule " + rule.Name + " matches"
	} else if rule.Respond != nil {
		text = "no rule matches"
	}
	if path := rule.Match.Path; path.Is != route.Any {
		text += fmt.Sprintf(" (%s %s)", path.Is, path.Value)
	}
	if fault := rule.Fault; fault != nil && fault.DelayPercent > 0 {
		text += fmt.Sprintf(", and delays %g%% by %s", fault.DelayPercent, fault.Delay)
	}
	return text
}

func (j *journey) forward(t trip, from *corev1.Pod, peer l7.Peer, tcp bool, o l7.Outcome) error {
	switch {
	case o.Fault:
		return j.end(t, Answered, fmt.Sprint("the route injects a fault, with status ", o.Status), "")
	case o.Location != "":
		return j.end(t, Answered, fmt.Sprintf("the route redirects with %d to %s", o.Status, o.Location), "")
	case o.Cluster == nil && (o.Status == 0 || o.Status == http.StatusInternalServerError):
		return j.end(t, Failed, "the route has no valid backend", "Correct its Service, port or subset. The route's status says which is missing.")
	case o.Status != 0:
		return j.end(t, Answered, fmt.Sprintf("the proxy itself answers %d %s", o.Status, http.StatusText(o.Status)), "")
	}
	endpoints, service := o.Cluster.Endpoints, o.Cluster.Service
	if o.Cluster.OriginalDestination {
		endpoints = []route.Endpoint{{Address: peer.Destination.String()}}
	}
	if service.Host != "" {
		t = t.step("backend", service.Host+", with "+counted(len(endpoints), "endpoint"))
	}
	if o.Request.Path != t.request.Path || o.Request.Host != t.request.Host {
		t = t.step("rewrite", "to "+o.Request.Host+o.Request.Path)
	}
	if t.request = o.Request; len(endpoints) == 0 {
		if !tcp {
			t.Status = http.StatusServiceUnavailable
		}
		return j.noEndpoint(t, service.Namespace, service.Name)
	}
	for _, e := range endpoints {
		address, err := netip.ParseAddrPort(e.Address)
		if part := t.split(len(endpoints)); err != nil {
			err = j.elsewhere(part, "the proxy goes on to "+e.Address+", which it looks up")
		} else {
			err = j.connect(part, from, address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
