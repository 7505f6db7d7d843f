package route

import "time"

// Policy decides who may send what. The zero value admits everything.
type Policy struct {
	Issuers        []Issuer        `json:"issuers,omitempty"`
	Authorizations []Authorization `json:"authorizations,omitempty"`
}

// Issuer verifies JSON Web Tokens. A request with an invalid token gets 401,
// and one without a token has no request principal.
type Issuer struct {
	Name      string   `json:"name"`
	Audiences []string `json:"audiences,omitempty"`
	// JWKS is the key set. Without it the proxy fetches JWKSURI, or else
	// follows the issuer's OpenID discovery document.
	JWKS    string        `json:"jwks,omitempty"`
	JWKSURI string        `json:"jwksURI,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Headers (whose Value is a prefix), Params and Cookies hold the token. With
	// none, it is a bearer token or the parameter access_token.
	Headers []Header `json:"headers,omitempty"`
	Params  []string `json:"params,omitempty"`
	Cookies []string `json:"cookies,omitempty"`
	// Required refuses a request that has no valid token from this issuer.
	Required bool `json:"required,omitempty"`
	// Forward leaves the token in the request.
	Forward       bool   `json:"forward,omitempty"`
	PayloadHeader string `json:"payloadHeader,omitempty"`
	// ClaimHeaders have the claim's name as Value.
	ClaimHeaders []Header `json:"claimHeaders,omitempty"`
	// SpaceDelimited are claims to read as lists, besides scope and permission.
	SpaceDelimited []string `json:"spaceDelimited,omitempty"`
}

// Action is what an Authorization does to a request that it matches.
type Action string

// The actions. Custom is judged first, then Deny, then Allow.
const (
	Allow  Action = "ALLOW"
	Deny   Action = "DENY"
	Audit  Action = "AUDIT"
	Custom Action = "CUSTOM"
)

// Authorization matches a request if any of its rules does.
type Authorization struct {
	Name   string `json:"name"`
	Action Action `json:"action"`
	DryRun bool   `json:"dryRun,omitempty"`
	// Provider decides for Custom. Without one the request is refused.
	Provider *Provider    `json:"provider,omitempty"`
	Rules    []AccessRule `json:"rules,omitempty"`
}

// AccessRule holds if one of From does, one of To does, and When does. An empty part holds.
type AccessRule struct {
	From []Conditions `json:"from,omitempty"`
	To   []Conditions `json:"to,omitempty"`
	When Conditions   `json:"when,omitempty"`
}

// Conditions must all hold.
type Conditions []Condition

// Condition holds if the attribute has one of Values, where there are any, and
// none of NotValues. One that cannot be judged holds for Deny and Custom only.
type Condition struct {
	// Key is one of Istio's condition keys, or of those below.
	Key       string   `json:"key"`
	Values    []string `json:"values,omitempty"`
	NotValues []string `json:"notValues,omitempty"`
}

// Keys for the parts of Istio's rules that have no condition key.
const (
	KeyHost        = "request.host"
	KeyMethod      = "request.method"
	KeyPath        = "request.path"
	KeyTrustDomain = "source.trustDomain"
)

// Provider is an external authorizer. Over HTTP it admits with 200.
type Provider struct {
	// Address is a host and a port.
	Address string `json:"address"`
	// GRPC has it asked by Envoy's gRPC service. It then sees every header, and may set any.
	GRPC       bool          `json:"grpc,omitempty"`
	PathPrefix string        `json:"pathPrefix,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	FailOpen   bool          `json:"failOpen,omitempty"`
	// StatusOnError defaults to 403.
	StatusOnError int `json:"statusOnError,omitempty"`
	// These name headers, with an optional * first or last.
	CheckHeaders      []string `json:"checkHeaders,omitempty"`
	UpstreamOnAllow   []string `json:"upstreamOnAllow,omitempty"`
	DownstreamOnAllow []string `json:"downstreamOnAllow,omitempty"`
	DownstreamOnDeny  []string `json:"downstreamOnDeny,omitempty"`
	ExtraHeaders      []Header `json:"extraHeaders,omitempty"`
}
