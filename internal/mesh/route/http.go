package route

import "time"

// VirtualHost holds the rules for some host names. A request sees only the
// most specific one (exact, then the longest wildcard, then any), so a compiler
// that wants a fallback appends the wider host's rules.
type VirtualHost struct {
	// Names are exact, or "*.suffix" for one or more labels, or "*". None means "*".
	Names []string `json:"names,omitempty"`
	// Rules are tried in order.
	Rules []Rule `json:"rules,omitempty"`
}

// Rule is what happens to the requests that match.
type Rule struct {
	Name  string `json:"name,omitempty"`
	Match Match  `json:"match,omitzero"`
	Filters
	// Backends share requests by weight. With no weight at all the answer is 500.
	Backends []Backend `json:"backends,omitempty"`
	// Timeout bounds the whole request and TryTimeout each attempt; both end in 504.
	Timeout    time.Duration `json:"timeout,omitempty"`
	TryTimeout time.Duration `json:"tryTimeout,omitempty"`
	Retry      *Retry        `json:"retry,omitempty"`
	Fault      *Fault        `json:"fault,omitempty"`
}

// Match holds when all of its parts do.
type Match struct {
	// Path is compared after normalisation, without the query.
	Path Text `json:"path,omitzero"`
	// IgnoreCase applies to a Path that is not a Regex.
	IgnoreCase bool        `json:"ignoreCase,omitempty"`
	Method     Text        `json:"method,omitzero"`
	Scheme     Text        `json:"scheme,omitzero"`
	Authority  Text        `json:"authority,omitzero"`
	Headers    []NamedText `json:"headers,omitempty"`
	Query      []NamedText `json:"query,omitempty"`
	// Claims are those of the request's verified token. Name is "a.b" or "[a][b]".
	Claims []NamedText `json:"claims,omitempty"`
	// SourceNamespace is the namespace in the client's mesh identity.
	SourceNamespace string `json:"sourceNamespace,omitempty"`
}

// Comparison is a way to compare text.
type Comparison string

// The comparisons. PathPrefix matches whole segments and ignores a final
// slash. Regex is RE2, and must match the whole text.
const (
	Any        Comparison = ""
	Exact      Comparison = "Exact"
	Prefix     Comparison = "Prefix"
	PathPrefix Comparison = "PathPrefix"
	Regex      Comparison = "Regex"
)

// Text is a condition on a string.
type Text struct {
	Is    Comparison `json:"is,omitempty"`
	Value string     `json:"value,omitempty"`
}

// NamedText is a condition on a header, parameter or claim, which must be present.
type NamedText struct {
	Name string `json:"name"`
	Text
	// Not inverts the condition, presence included.
	Not bool `json:"not,omitempty"`
}

// Filters change or answer a request. A backend's come after its rule's.
type Filters struct {
	RequestHeaders  HeaderChanges `json:"requestHeaders,omitzero"`
	ResponseHeaders HeaderChanges `json:"responseHeaders,omitzero"`
	Rewrite         *Rewrite      `json:"rewrite,omitempty"`
	Redirect        *Redirect     `json:"redirect,omitempty"`
	Respond         *Response     `json:"respond,omitempty"`
	Mirrors         []Mirror      `json:"mirrors,omitempty"`
	CORS            *CORS         `json:"cors,omitempty"`
}

// Header is a name and a value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// HeaderChanges apply in the order Remove, Set, Add.
type HeaderChanges struct {
	Set    []Header `json:"set,omitempty"`
	Add    []Header `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// PathChange replaces a path in at most one way.
type PathChange struct {
	Full string `json:"full,omitempty"`
	// Prefix replaces what the rule's Prefix or PathPrefix matched, or else the whole path.
	Prefix *string `json:"prefix,omitempty"`
	// Pattern's matches become Substitution, in which \1 is the first group.
	Pattern      string `json:"pattern,omitempty"`
	Substitution string `json:"substitution,omitempty"`
}

// Rewrite changes the request that the backend sees.
type Rewrite struct {
	Host string     `json:"host,omitempty"`
	Path PathChange `json:"path,omitzero"`
}

// Redirect answers with a Location. What is unset is kept from the request,
// except that a Scheme without a Port means that scheme's own port.
type Redirect struct {
	Scheme string     `json:"scheme,omitempty"`
	Host   string     `json:"host,omitempty"`
	Port   uint16     `json:"port,omitempty"`
	Path   PathChange `json:"path,omitzero"`
	// DefaultPort means the scheme's own port even where the scheme is kept.
	DefaultPort bool `json:"defaultPort,omitempty"`
	// Status defaults to 302.
	Status int `json:"status,omitempty"`
}

// Response is an answer from the proxy itself.
type Response struct {
	Status int    `json:"status"`
	Body   []byte `json:"body,omitempty"`
}

// Mirror sends a copy of some requests, and ignores the answers.
type Mirror struct {
	Cluster string `json:"cluster"`
	// Percent is 0 to 100, and 0 is none.
	Percent float64 `json:"percent"`
	// HostSuffix is appended to the copy's host name.
	HostSuffix string `json:"hostSuffix,omitempty"`
}

// CORS answers preflights, and marks the responses to allowed origins.
type CORS struct {
	// Origins that are Exact may hold "*", for any characters.
	Origins []Text `json:"origins,omitempty"`
	// Methods and Headers may be "*".
	Methods       []string      `json:"methods,omitempty"`
	Headers       []string      `json:"headers,omitempty"`
	ExposeHeaders []string      `json:"exposeHeaders,omitempty"`
	MaxAge        time.Duration `json:"maxAge,omitempty"`
	Credentials   bool          `json:"credentials,omitempty"`
	// ForwardUnmatched sends the backend a preflight whose origin is not allowed.
	ForwardUnmatched bool `json:"forwardUnmatched,omitempty"`
}

// Retry repeats a failed attempt. A failure to connect always counts as one.
type Retry struct {
	// Attempts is the number of retries after the first try.
	Attempts int   `json:"attempts"`
	Statuses []int `json:"statuses,omitempty"`
	// GRPCStatuses count when they come in the response's headers.
	GRPCStatuses []int `json:"grpcStatuses,omitempty"`
	// OnReset counts a connection lost, or a TryTimeout reached, before the response.
	OnReset bool          `json:"onReset,omitempty"`
	Backoff time.Duration `json:"backoff,omitempty"`
}

// Fault delays or aborts a percentage of requests.
type Fault struct {
	Delay        time.Duration `json:"delay,omitempty"`
	DelayPercent float64       `json:"delayPercent,omitempty"`
	// Status is the abort's HTTP status, unless GRPCStatus is set.
	Status       int     `json:"status,omitempty"`
	GRPCStatus   int     `json:"grpcStatus,omitempty"`
	AbortPercent float64 `json:"abortPercent,omitempty"`
}
