package proxyless

import (
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire/envoypb"
)

func (c Client) routes(name string, chain *route.Chain) *envoypb.RouteConfiguration {
	rules := []route.Rule{{Backends: chain.Backends}}
	if len(chain.Hosts) > 0 {
		rules = chain.Hosts[0].Rules
	}
	host := &envoypb.VirtualHost{Name: name, Domains: []string{"*"}}
	for _, rule := range rules {
		if !c.canMatch(rule.Match) {
			continue
		}
		made := &envoypb.Route{Match: match(rule.Match), Action: &envoypb.Route_NonForwardingAction{NonForwardingAction: &emptypb.Empty{}}}
		if action := c.action(rule); action != nil {
			made.Action = &envoypb.Route_Route{Route: action}
		}
		if rule.Fault != nil {
			made.TypedPerFilterConfig = map[string]*anypb.Any{faultFilter: pack(faultType, fault(rule.Fault))}
		}
		host.Routes = append(host.Routes, made)
	}
	return &envoypb.RouteConfiguration{Name: name, VirtualHosts: []*envoypb.VirtualHost{host}}
}

// canMatch is false for what no call of this client has, or what the client cannot see.
func (c Client) canMatch(m route.Match) bool {
	return len(m.Query)+len(m.Claims) == 0 && m.Authority.Is == route.Any && (m.SourceNamespace == "" || m.SourceNamespace == c.Namespace) &&
		(m.Method.Is == route.Any || m.Method.Value == http.MethodPost) && (m.Scheme.Is == route.Any || m.Scheme.Value == "http")
}

func match(m route.Match) *envoypb.RouteMatch {
	made := &envoypb.RouteMatch{CaseSensitive: wrapperspb.Bool(!m.IgnoreCase)}
	switch path := m.Path.Value; m.Path.Is {
	case route.Exact:
		made.PathSpecifier = &envoypb.RouteMatch_Path{Path: path}
	case route.Regex:
		made.PathSpecifier = &envoypb.RouteMatch_SafeRegex{SafeRegex: &envoypb.Regex{Regex: path}}
	case route.PathPrefix:
		made.PathSpecifier = &envoypb.RouteMatch_SafeRegex{SafeRegex: &envoypb.Regex{Regex: regexp.QuoteMeta(strings.TrimSuffix(path, "/")) + "(/.*)?"}}
	case route.Any, route.Prefix:
		made.PathSpecifier = &envoypb.RouteMatch_Prefix{Prefix: path}
	}
	for _, header := range m.Headers {
		test := &envoypb.HeaderMatch{Name: strings.ToLower(header.Name), InvertMatch: header.Not, Specifier: &envoypb.HeaderMatch_PresentMatch{PresentMatch: true}}
		switch header.Is {
		case route.Exact:
			test.Specifier = &envoypb.HeaderMatch_ExactMatch{ExactMatch: header.Value}
		case route.Prefix, route.PathPrefix:
			test.Specifier = &envoypb.HeaderMatch_PrefixMatch{PrefixMatch: header.Value}
		case route.Regex:
			test.Specifier = &envoypb.HeaderMatch_SafeRegexMatch{SafeRegexMatch: &envoypb.Regex{Regex: header.Value}}
		case route.Any:
		}
		made.Headers = append(made.Headers, test)
	}
	return made
}

// retried has the only statuses on which gRPC tries again.
var retried = map[codes.Code]string{
	codes.Canceled: "cancelled", codes.DeadlineExceeded: "deadline-exceeded", codes.Internal: "internal",
	codes.ResourceExhausted: "resource-exhausted", codes.Unavailable: "unavailable",
}

// action returns nil if the rule's calls must fail.
func (c Client) action(rule route.Rule) *envoypb.RouteAction {
	made := &envoypb.RouteAction{WeightedClusters: &envoypb.RouteAction_Shares{}}
	for _, backend := range rule.Backends {
		if backend.Weight == 0 {
			continue
		}
		share := &envoypb.RouteAction_Share{Name: backend.Cluster, Weight: wrapperspb.UInt32(backend.Weight)}
		if cluster := c.cluster(backend.Cluster); cluster == nil {
			share.Name = "invalid" // which does not exist, so its share fails
		} else if cluster.Hash != nil && cluster.Hash.Header != "" {
			made.HashPolicy = []*envoypb.RouteAction_Hash{{Header: &envoypb.RouteAction_Header{HeaderName: strings.ToLower(cluster.Hash.Header)}}}
		}
		made.WeightedClusters.Clusters = append(made.WeightedClusters.Clusters, share)
	}
	if len(made.WeightedClusters.Clusters) == 0 || rule.Redirect != nil || rule.Respond != nil {
		return nil
	}
	if rule.Timeout > 0 {
		made.MaxStreamDuration = &envoypb.RouteAction_Limit{MaxStreamDuration: durationpb.New(rule.Timeout)}
	}
	if rule.Retry != nil && rule.Retry.Attempts > 0 {
		on := []string{retried[codes.Unavailable]}
		for _, code := range rule.Retry.GRPCStatuses {
			if name := retried[codes.Code(code)]; name != "" {
				on = append(on, name)
			}
		}
		made.RetryPolicy = &envoypb.RouteAction_Retry{RetryOn: strings.Join(on, ","), NumRetries: wrapperspb.UInt32(uint32(rule.Retry.Attempts))}
	}
	return made
}

func fault(f *route.Fault) *envoypb.Fault {
	share := func(percent float64) *envoypb.Fault_Fraction {
		return &envoypb.Fault_Fraction{Numerator: uint32(percent * 10_000), Denominator: envoypb.Fault_MILLION}
	}
	made := &envoypb.Fault{}
	if f.Delay > 0 {
		made.Delay = &envoypb.Fault_Delay{FixedDelay: durationpb.New(f.Delay), Percentage: share(f.DelayPercent)}
	}
	if f.GRPCStatus != 0 {
		made.Abort = &envoypb.Fault_Abort{ErrorType: &envoypb.Fault_Abort_GrpcStatus{GrpcStatus: uint32(f.GRPCStatus)}, Percentage: share(f.AbortPercent)}
	} else if f.Status != 0 {
		made.Abort = &envoypb.Fault_Abort{ErrorType: &envoypb.Fault_Abort_HttpStatus{HttpStatus: uint32(f.Status)}, Percentage: share(f.AbortPercent)}
	}
	return made
}
