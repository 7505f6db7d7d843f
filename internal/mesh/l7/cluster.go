package l7

import (
	"cmp"
	"context"
	"crypto/tls"
	"hash/fnv"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// cluster chooses among endpoints. Those that a change of configuration leaves
// alone keep their connections and their health.
type cluster struct {
	route.Cluster
	tls       func(serverName string) *tls.Config
	via       func(context.Context, netip.AddrPort) (net.Conn, error)
	endpoints []*endpoint
	turn      atomic.Uint64
	mirrors   atomic.Int64
	// load is nil without limits.
	load *load

	mu sync.Mutex // guards originals, and the choice of whom to eject
	// originals are the endpoints made for what clients have asked for.
	originals map[string]*endpoint
}

func (c *compiler) cluster(name string, spec route.Cluster, old *cluster) *cluster {
	if old != nil && reflect.DeepEqual(old.Cluster, spec) {
		return old
	}
	cl := &cluster{Cluster: spec, load: newLoad(spec.Limits), via: c.proxy.Connect}
	if spec.TLS != nil {
		var err error
		cl.tls, err = clientTLS(*spec.TLS)
		c.check("cluster "+name, err)
	}
	kept := map[string]*endpoint{}
	if old != nil && old.Limits == spec.Limits && slices.Equal(old.Forbidden, spec.Forbidden) && reflect.DeepEqual(old.TLS, spec.TLS) {
		cl.load = old.load
		for _, e := range old.endpoints {
			kept[e.Address] = e
		}
	}
	for _, endpointSpec := range spec.Endpoints {
		e := kept[endpointSpec.Address]
		if e == nil || e.Workload != endpointSpec.Workload {
			e = cl.newEndpoint(endpointSpec)
		}
		cl.endpoints = append(cl.endpoints, e)
	}
	return cl
}

func (cl *cluster) newEndpoint(spec route.Endpoint) *endpoint {
	e := &endpoint{Endpoint: spec, limits: cl.Limits, tls: cl.tls, seed: hash(spec.Address), forbidden: cl.Forbidden, via: cl.via}
	if cl.TLS != nil {
		e.serverName = cl.TLS.ServerName
	}
	return e
}

// retire ends the idle connections of the endpoints that the successor lacks.
func (cl *cluster) retire(successor *cluster) {
	if cl == successor {
		return
	}
	kept := map[*endpoint]bool{}
	if successor != nil {
		for _, e := range successor.endpoints {
			kept[e] = true
		}
	}
	for _, e := range cl.endpoints {
		if !kept[e] {
			e.retire()
		}
	}
}

// pick returns nil if no endpoint is healthy, and avoid only if no other is.
func (cl *cluster) pick(c *connection, key string, avoid *endpoint) *endpoint {
	if cl.OriginalDestination {
		return cl.original(c.Destination.String())
	}
	choices := cl.endpoints
	if cl.Outlier != nil && slices.ContainsFunc(choices, (*endpoint).ejected) {
		choices = slices.DeleteFunc(slices.Clone(choices), (*endpoint).ejected)
	}
	if avoid != nil && slices.ContainsFunc(choices, func(e *endpoint) bool { return e != avoid }) {
		choices = slices.DeleteFunc(slices.Clone(choices), func(e *endpoint) bool { return e == avoid })
	}
	switch n := len(choices); {
	case n == 0:
		return nil
	case n == 1:
		return choices[0]
	case key != "":
		// Rendezvous hashing: a key moves only when its own endpoint goes, and all replicas agree.
		h := hash(key)
		return slices.MaxFunc(choices, func(a, b *endpoint) int { return cmp.Compare(mix(h^a.seed), mix(h^b.seed)) })
	case cl.Balance == route.Random, avoid != nil:
		return choices[rand.IntN(n)]
	case cl.Balance == route.LeastRequest:
		i := rand.IntN(n)
		a, b := choices[i], choices[(i+1+rand.IntN(n-1))%n]
		if b.active.Load() < a.active.Load() {
			return b
		}
		return a
	default:
		return choices[cl.turn.Add(1)%uint64(n)]
	}
}

// specify turns an endpoint that stands for what the client asked for into that
// one. It returns nil if the name is not under the endpoint's wildcard.
func (cl *cluster) specify(e *endpoint, c *connection, name string) *endpoint {
	if e == nil || !strings.HasPrefix(e.Address, "*") && !strings.HasPrefix(e.Address, ":") {
		return e
	}
	host, port, _ := strings.Cut(e.Address, ":")
	if host == "" {
		return cl.original(net.JoinHostPort(c.Destination.Addr().String(), port))
	}
	name = access.Hostname(name)
	if _, err := netip.ParseAddr(name); err == nil || len(name) < len(host) || !strings.HasSuffix(name, host[1:]) {
		return nil
	}
	return cl.original(net.JoinHostPort(name, port))
}

func (cl *cluster) original(destination string) *endpoint {
	const maxOriginals = 4096
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.originals[destination] == nil {
		// The connections of those forgotten here end with their idle timeout.
		if cl.originals == nil || len(cl.originals) >= maxOriginals {
			cl.originals = map[string]*endpoint{}
		}
		cl.originals[destination] = cl.newEndpoint(route.Endpoint{Address: destination})
	}
	return cl.originals[destination]
}

func (cl *cluster) sourceKey(c *connection) string {
	if cl.Hash != nil && cl.Hash.SourceIP {
		return c.sourceIP
	}
	return ""
}

// hashKey also returns the cookie to set, if it had to make one up.
func (cl *cluster) hashKey(r *request) (key, setCookie string) {
	first := func(values []string) string { return cmp.Or(values...) }
	switch h := cl.Hash; {
	case h == nil:
		return "", ""
	case h.Header != "":
		return first(r.header(h.Header)), ""
	case h.Query != "":
		return first(r.parameter(h.Query)), ""
	case h.Cookie != "":
		if key, _ = r.Header.Cookie(h.Cookie); key != "" || h.CookieTTL == nil {
			return key, ""
		}
		cookie := http.Cookie{Name: h.Cookie, Value: requestID(), Path: h.CookiePath, MaxAge: int(h.CookieTTL.Seconds()), HttpOnly: true}
		return cookie.Value, cookie.String()
	}
	return cl.sourceKey(r.conn), ""
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	return mix(h.Sum64())
}

// mix is SplitMix64's finaliser, which spreads inputs that are nearly alike.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
