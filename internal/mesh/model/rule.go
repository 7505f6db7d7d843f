package model

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"
	istio "istio.io/api/security/v1beta1"

	"cluster.local/proa/internal/mesh/wire/securitypb"
)

var (
	errNotEnforced = errors.New("cannot be enforced")
	errOfRequests  = errors.New("cannot be enforced on a TCP connection")
)

// conditionFields gives each enforceable `when` key the field that means the same.
var conditionFields = map[string]string{
	"source.principal":      "principals",
	"source.namespace":      "namespaces",
	"source.serviceAccount": "serviceAccounts",
	"source.ip":             "ipBlocks",
	"remote.ip":             "remoteIpBlocks",
	"destination.ip":        "destinationIpBlocks",
	"destination.port":      "ports",
}

// ruleCompiler leaves out of a rule whatever it cannot enforce, so the result
// matches at least all that the written rule does.
type ruleCompiler struct {
	namespace string
	rule      *securitypb.Rule
	problems  []string
}

func compileRule(written *istio.Rule, namespace string) (rule *securitypb.Rule, problems []string) {
	c := &ruleCompiler{namespace: namespace, rule: &securitypb.Rule{}}
	var sources, operations []*securitypb.Match
	for i, from := range written.GetFrom() {
		sources = append(sources, c.fields(fmt.Sprintf("from[%d].source", i), from.GetSource()))
	}
	c.require(sources...)
	for i, to := range written.GetTo() {
		operations = append(operations, c.fields(fmt.Sprintf("to[%d].operation", i), to.GetOperation()))
	}
	c.require(operations...)
	for i, condition := range written.GetWhen() {
		c.require(c.condition(fmt.Sprintf("when[%d]", i), condition))
	}
	return c.rule, c.problems
}

// require adds a clause, unless one of its alternatives asks for nothing.
func (c *ruleCompiler) require(alternatives ...*securitypb.Match) {
	for _, match := range alternatives {
		if proto.Size(match) == 0 {
			return
		}
	}
	if len(alternatives) > 0 {
		c.rule.Clauses = append(c.rule.Clauses, &securitypb.Clause{Matches: alternatives})
	}
}

func (c *ruleCompiler) note(path string, err error) {
	if err != nil {
		c.problems = append(c.problems, path+" "+err.Error())
	}
}

// fields compiles a Source or an Operation. It walks the message's descriptor,
// so a field that Istio adds is refused, not overlooked.
func (c *ruleCompiler) fields(path string, written proto.Message) *securitypb.Match {
	match := &securitypb.Match{}
	if proto.Size(written) == 0 {
		c.note(path, errors.New("is empty"))
		return match
	}
	message := written.ProtoReflect()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); message.Has(field) {
			c.note(path+"."+field.JSONName(), c.set(match, field.JSONName(), stringsOf(message, field)))
		}
	}
	return match
}

func stringsOf(message protoreflect.Message, field protoreflect.FieldDescriptor) (values []string) {
	if field.IsList() {
		list := message.Get(field).List()
		for i := range list.Len() {
			values = append(values, list.Get(i).String())
		}
	}
	return values
}

func (c *ruleCompiler) condition(path string, written *istio.Condition) *securitypb.Match {
	match := &securitypb.Match{}
	field, ok := conditionFields[written.GetKey()]
	switch {
	case strings.HasPrefix(written.GetKey(), "request."):
		c.note(path, errOfRequests)
	case !ok:
		c.note(fmt.Sprintf("%s.key %q", path, written.GetKey()), errNotEnforced)
	case len(written.Values)+len(written.NotValues) == 0:
		c.note(path, errors.New("has no values"))
	default:
		c.note(path+".values", c.set(match, field, written.Values))
		c.note(path+".notValues", c.set(match, "not"+strings.ToUpper(field[:1])+field[1:], written.NotValues))
	}
	return match
}

// set fills one list of a match, or leaves it empty and says why.
func (c *ruleCompiler) set(m *securitypb.Match, field string, values []string) error {
	switch field {
	case "principals":
		return fill(&m.Principals, values, parsePattern)
	case "notPrincipals":
		return fill(&m.NotPrincipals, values, parsePattern)
	case "namespaces":
		return fill(&m.Namespaces, values, parsePattern)
	case "notNamespaces":
		return fill(&m.NotNamespaces, values, parsePattern)
	case "serviceAccounts":
		return fill(&m.ServiceAccounts, values, c.parseAccount)
	case "notServiceAccounts":
		return fill(&m.NotServiceAccounts, values, c.parseAccount)
	case "ipBlocks":
		return fill(&m.SourceIps, values, parseBlock)
	case "notIpBlocks":
		return fill(&m.NotSourceIps, values, parseBlock)
	case "remoteIpBlocks":
		return fill(&m.RemoteIps, values, parseBlock)
	case "notRemoteIpBlocks":
		return fill(&m.NotRemoteIps, values, parseBlock)
	case "trustDomains":
		return fill(&m.TrustDomains, values, parsePattern)
	case "notTrustDomains":
		return fill(&m.NotTrustDomains, values, parsePattern)
	case "destinationIpBlocks":
		return fill(&m.DestinationIps, values, parseBlock)
	case "notDestinationIpBlocks":
		return fill(&m.NotDestinationIps, values, parseBlock)
	case "hosts", "notHosts", "methods", "notMethods", "paths", "notPaths", "requestPrincipals", "notRequestPrincipals":
		return errOfRequests
	case "ports":
		return fill(&m.DestinationPorts, values, parsePort)
	case "notPorts":
		return fill(&m.NotDestinationPorts, values, parsePort)
	}
	return errNotEnforced
}

func fill[T any](list *[]T, values []string, parse func(string) (T, error)) error {
	var parsed []T
	for _, text := range values {
		value, err := parse(text)
		if err != nil {
			return fmt.Errorf("holds %q, which %w", text, err)
		}
		parsed = append(parsed, value)
	}
	*list = parsed
	return nil
}

func parsePattern(text string) (*securitypb.StringMatch, error) {
	match := &securitypb.StringMatch{}
	stars := strings.Count(text, "*")
	switch {
	case text == "*":
		match.MatchType = &securitypb.StringMatch_Presence{Presence: &emptypb.Empty{}}
	case strings.HasPrefix(text, "spiffe://"):
		return nil, errors.New("must be written without spiffe://")
	case stars == 0 && text != "":
		match.MatchType = &securitypb.StringMatch_Exact{Exact: text}
	case stars == 1 && strings.HasPrefix(text, "*"):
		match.MatchType = &securitypb.StringMatch_Suffix{Suffix: text[1:]}
	case stars == 1 && strings.HasSuffix(text, "*"):
		match.MatchType = &securitypb.StringMatch_Prefix{Prefix: text[:len(text)-1]}
	default:
		return nil, errors.New("is not a name with at most one *, at its start or end")
	}
	return match, nil
}

func (c *ruleCompiler) parseAccount(text string) (*securitypb.ServiceAccountMatch, error) {
	namespace, name, qualified := strings.Cut(text, "/")
	if !qualified {
		namespace, name = c.namespace, text
	}
	if namespace == "" || name == "" || strings.Contains(text, "*") || strings.Contains(name, "/") {
		return nil, errors.New("is neither NAME nor NAMESPACE/NAME")
	}
	return &securitypb.ServiceAccountMatch{Namespace: namespace, ServiceAccount: name}, nil
}

func parseBlock(text string) (*securitypb.Address, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return &securitypb.Address{Address: address.AsSlice(), Length: uint32(address.BitLen())}, nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return nil, errors.New("is neither an IP address nor a CIDR range")
	}
	return &securitypb.Address{Address: prefix.Masked().Addr().AsSlice(), Length: uint32(prefix.Bits())}, nil
}

func parsePort(text string) (uint32, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, errors.New("is not a port number")
	}
	return uint32(port), nil
}
