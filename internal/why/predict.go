package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/http1"
	"cluster.local/proa/internal/podstate"
)

// A Request is one that a pod might make, over TCP and in plain HTTP/1.1.
type Request struct {
	// From is a pod, as NAME or NAMESPACE/NAME. To is HOST:PORT, with a host as the pod would write it.
	Namespace, From, To string
	Method, Path        string
	// Headers are "Name: value".
	Headers []string
}

// An Outcome is how a request ends.
type Outcome string

// The outcomes. Mixed is only a whole Prediction's.
const (
	Delivered Outcome = "delivered" // to a pod's port, or out of the cluster
	Answered  Outcome = "answered"  // by a proxy, as a route says
	Denied    Outcome = "denied"    // by a policy
	Failed    Outcome = "failed"    // for want of a name, a route or an endpoint
	Unknown   Outcome = "unknown"
	Mixed     Outcome = "mixed"
)

// Encryption is that of a path's weakest leg.
type Encryption string

// The kinds of encryption, from the weakest.
const (
	Plaintext Encryption = "plaintext"
	SameNode  Encryption = "same-node" // both ends are identified, and the bytes stay in one kernel
	MutualTLS Encryption = "mutual-tls"
)

// A Prediction holds every path that a request can take.
type Prediction struct {
	Outcome Outcome `json:"outcome"`
	Summary string  `json:"summary"`
	Advice  string  `json:"advice,omitempty"`
	Paths   []Path  `json:"paths"`
}

// A Path is the way of a share of such requests.
type Path struct {
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Share   float64 `json:"share"`
	// Status is that of a proxy's own answer. Pod, as NAMESPACE/NAME, gets what is delivered.
	Status     int        `json:"status,omitempty"`
	Pod        string     `json:"pod,omitempty"`
	Encryption Encryption `json:"encryption,omitempty"`
	Steps      []Step     `json:"steps"`

	advice, route string
}

// A trip is a Path so far. It is copied where the way forks.
type trip struct {
	Path
	request access.Request
	proxies int // the L7 proxies that it has passed
}

func (t trip) step(about, says string) trip {
	t.Steps = append(slices.Clip(t.Steps), Step{about, says})
	return t
}

func (t trip) split(ways int) trip {
	t.Share /= float64(ways)
	return t
}

// A journey is the making of one Prediction. Each of its steps hands a trip on, or ends it.
type journey struct {
	*world
	paths []Path
}

// end returns nil, so that a step can end with it.
func (j *journey) end(t trip, outcome Outcome, reason, advice string) error {
	t.Outcome, t.Reason, t.advice = outcome, reason, advice
	j.paths = append(j.paths, t.Path)
	return nil
}

// Predict sends nothing to any pod. Where the mesh takes part, the caller must be an administrator.
func (c *Cluster) Predict(ctx context.Context, r Request) (Prediction, error) {
	host, port, request, err := r.parse()
	if err != nil {
		return Prediction{}, err
	}
	namespace, name, qualified := strings.Cut(strings.TrimPrefix(r.From, "pod/"), "/")
	if !qualified {
		namespace, name = r.Namespace, namespace
	}
	client, err := c.client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Prediction{}, fmt.Errorf("--from, in the namespace %s: %w", namespace, err)
	} else if client.Status.PodIP == "" || podstate.Finished(client) {
		return Prediction{}, fmt.Errorf("the pod %s has no address to send from; see `proa why -n %s pod/%[1]s`", name, namespace)
	}
	j := &journey{world: newWorld(ctx, c)}
	t := trip{Path: Path{Share: 1}, request: request}.step("client", fmt.Sprintf("%s at %s, %s", nameOf(client), client.Status.PodIP, standing(client)))
	if err := j.resolve(t, client, host, port); err != nil {
		return Prediction{}, err
	}
	return summarize(j.paths), nil
}

func (r Request) parse() (host string, port uint16, request access.Request, err error) {
	host, digits, err := net.SplitHostPort(r.To)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if _, notIP := netip.ParseAddr(host); err != nil || portErr != nil || number == 0 || notIP != nil && (host == "" || strings.ContainsAny(host, "/ ")) {
		return "", 0, request, fmt.Errorf("--to %q is not SERVICE:PORT, such as web:80 or web.shop:8080", r.To)
	}
	request = access.Request{Method: cmp.Or(r.Method, http.MethodGet), Host: strings.TrimSuffix(r.To, ":80"), Path: cmp.Or(r.Path, "/")}
	if !strings.HasPrefix(request.Path, "/") || !http1.IsTarget(request.Path) {
		return "", 0, request, errors.New("--path must start with /, and have its spaces escaped")
	} else if !http1.IsToken(request.Method) {
		return "", 0, request, fmt.Errorf("--method %q is not one word, such as GET", r.Method)
	}
	for _, header := range r.Headers {
		name, value, ok := strings.Cut(header, ":")
		if value = strings.TrimSpace(value); !ok || !http1.IsToken(name) {
			return "", 0, request, fmt.Errorf("--header %q is not 'Name: value'", header)
		} else if strings.EqualFold(name, "Host") {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	return strings.ToLower(host), uint16(number), request, nil
}

// alike groups the paths that differ only in their endpoint.
func alike(paths []Path) (groups [][]Path) {
	for _, p := range paths {
		i := slices.IndexFunc(groups, func(group []Path) bool {
			first := group[0]
			return first.Outcome == p.Outcome && first.route == p.route && first.Encryption == p.Encryption && (p.Outcome == Delivered || first.Reason == p.Reason)
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], p)
	}
	return groups
}

func share(paths []Path) (sum float64) {
	for _, p := range paths {
		sum += p.Share
	}
	return sum
}

func summarize(paths []Path) Prediction {
	p := Prediction{Outcome: paths[0].Outcome, Summary: paths[0].Reason, Paths: paths}
	var troubled []Path
	var pods []string
	weakest := MutualTLS
	for _, path := range paths {
		if path.Outcome != p.Outcome {
			p.Outcome = Mixed
		}
		if p.Advice = cmp.Or(p.Advice, path.advice); path.Outcome != Delivered {
			troubled = append(troubled, path)
		} else if weakest = weaker(weakest, path.Encryption); path.Pod != "" && !slices.Contains(pods, path.Pod) {
			pods = append(pods, path.Pod)
		}
	}
	if p.Outcome == Mixed {
		p.Summary = fmt.Sprintf("%.3g%% are not delivered: %s", 100*share(troubled), troubled[0].Reason)
	} else if len(pods) > 1 {
		p.Summary = fmt.Sprintf("to one of %d pods, %s", len(pods), weakest.words())
	}
	return p
}

func weaker(a, b Encryption) Encryption {
	order := []Encryption{Plaintext, SameNode, MutualTLS, ""}
	return order[min(slices.Index(order, a), slices.Index(order, b))]
}

func (e Encryption) words() string {
	switch e {
	case MutualTLS:
		return "over mutual TLS"
	case SameNode:
		return "with mesh identities, and unencrypted only inside one node's kernel"
	}
	return "in plaintext"
}
