// Package authz judges a connection by a workload's policies, as Istio does: a
// matching DENY refuses it; otherwise it passes if the workload has no ALLOW
// policy, or one of them matches.
package authz

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

// ErrDenied is the cause of every refusal.
var ErrDenied = errors.New("denied by policy")

// A Connection is what a policy can ask about.
type Connection struct {
	Peer        spiffe.ID // zero for plaintext
	Source      netip.Addr
	Destination netip.AddrPort
}

// Check returns why the policies refuse a connection, or nil. Dry-run policies
// do not count.
func Check(policies []*securitypb.Authorization, c Connection) error { return c.judge(policies, false) }

// Rehearse says what Check would if the dry-run policies were enforced, or
// nothing if there are none.
func Rehearse(policies []*securitypb.Authorization, c Connection) string {
	if !slices.ContainsFunc(policies, func(p *securitypb.Authorization) bool { return p.DryRun && !p.Audit }) {
		return ""
	}
	if err := c.judge(policies, true); err != nil {
		return err.Error()
	}
	return "allowed"
}

// Audit names an AUDIT policy that matches a connection, if any does.
func Audit(policies []*securitypb.Authorization, c Connection) string {
	for _, policy := range policies {
		if policy.Audit && slices.ContainsFunc(policy.Rules, c.meets) {
			return policy.Namespace + "/" + policy.Name
		}
	}
	return ""
}

// Authenticating returns those of the policies that PeerAuthentications made.
func Authenticating(policies []*securitypb.Authorization) []*securitypb.Authorization {
	return slices.DeleteFunc(slices.Clone(policies), func(p *securitypb.Authorization) bool { return !authenticates(p) })
}

// authenticates goes by the name, since no object's has an underscore.
func authenticates(policy *securitypb.Authorization) bool { return strings.Contains(policy.Name, "_") }

func (c Connection) judge(policies []*securitypb.Authorization, withDryRun bool) error {
	guarded, allowed := false, false
	for _, policy := range policies {
		switch {
		case policy.Audit, policy.DryRun && !withDryRun:
		case policy.Action == securitypb.Action_ALLOW:
			guarded, allowed = true, allowed || slices.ContainsFunc(policy.Rules, c.meets)
		case slices.ContainsFunc(policy.Rules, c.meets):
			if authenticates(policy) {
				return fmt.Errorf("%w: a STRICT PeerAuthentication requires mutual TLS", ErrDenied)
			}
			return fmt.Errorf("%w: AuthorizationPolicy %s/%s denies it", ErrDenied, policy.Namespace, policy.Name)
		}
	}
	if guarded && !allowed {
		return fmt.Errorf("%w: the workload has ALLOW policies, and none matches", ErrDenied)
	}
	return nil
}

func (c Connection) meets(rule *securitypb.Rule) bool {
	for _, clause := range rule.Clauses {
		if !slices.ContainsFunc(clause.Matches, c.matches) {
			return false
		}
	}
	return true
}

func (c Connection) matches(m *securitypb.Match) bool {
	isAccount := func(a *securitypb.ServiceAccountMatch) bool {
		return a.Namespace == c.Peer.Namespace && a.ServiceAccount == c.Peer.ServiceAccount
	}
	isPort := func(port uint32) bool { return port == uint32(c.Destination.Port()) }
	return within(m.Principals, m.NotPrincipals, describes(c.Peer.Principal())) &&
		within(m.Namespaces, m.NotNamespaces, describes(c.Peer.Namespace)) &&
		within(m.ServiceAccounts, m.NotServiceAccounts, isAccount) &&
		within(m.SourceIps, m.NotSourceIps, contains(c.Source)) &&
		within(m.RemoteIps, m.NotRemoteIps, contains(c.Source)) &&
		within(m.TrustDomains, m.NotTrustDomains, describes(c.Peer.TrustDomain)) &&
		within(m.DestinationIps, m.NotDestinationIps, contains(c.Destination.Addr())) &&
		within(m.DestinationPorts, m.NotDestinationPorts, isPort)
}

func within[T any](wanted, unwanted []T, fits func(T) bool) bool {
	return (len(wanted) == 0 || slices.ContainsFunc(wanted, fits)) && !slices.ContainsFunc(unwanted, fits)
}

func describes(value string) func(*securitypb.StringMatch) bool {
	return func(pattern *securitypb.StringMatch) bool {
		if value == "" {
			return false
		}
		switch p := pattern.MatchType.(type) {
		case *securitypb.StringMatch_Exact:
			return value == p.Exact
		case *securitypb.StringMatch_Prefix:
			return strings.HasPrefix(value, p.Prefix)
		case *securitypb.StringMatch_Suffix:
			return strings.HasSuffix(value, p.Suffix)
		}
		return pattern.GetPresence() != nil
	}
}

func contains(address netip.Addr) func(*securitypb.Address) bool {
	return func(block *securitypb.Address) bool {
		first, _ := netip.AddrFromSlice(block.Address)
		return netip.PrefixFrom(first, int(block.Length)).Contains(address)
	}
}
