package dashboard

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"sync"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// A gate trades a one-time token for a session's key. Both travel in a header:
// a cookie would also go to every other port of 127.0.0.1.
type gate struct {
	hosts  []string
	invite func(link string)

	mu       sync.Mutex
	token    digest
	sessions map[digest]bool
}

// A digest stands for a secret, so that the time of a comparison tells nothing of it.
type digest [sha256.Size]byte

func digestOf(secret string) digest { return sha256.Sum256([]byte("Bearer " + secret)) }

func presented(r *http.Request) digest { return sha256.Sum256([]byte(r.Header.Get("Authorization"))) }

func newGate(port int, invite func(string)) *gate {
	g := &gate{hosts: []string{fmt.Sprint("127.0.0.1:", port), fmt.Sprint("localhost:", port)}, invite: invite, sessions: map[digest]bool{}}
	if port == 80 { // which browsers leave out
		g.hosts = append(g.hosts, "127.0.0.1", "localhost")
	}
	g.renew()
	return g
}

// renew puts the token in the link's fragment, which a browser sends to nobody.
func (g *gate) renew() {
	token := rand.Text()
	g.token = digestOf(token)
	g.invite("http://" + g.hosts[0] + "/#token=" + token)
}

// local refuses another site's pages, also if their name has been pointed at loopback.
func (g *gate) local(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": contentPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		if origin := r.Header.Get("Origin"); !slices.Contains(g.hosts, r.Host) || origin != "" && origin != "http://"+r.Host {
			http.Error(w, "the dashboard answers only its own page, at http://"+g.hosts[0], http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *gate) admit(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if presented(r) != g.token {
		http.Error(w, "This link has been used, or is wrong.", http.StatusUnauthorized)
		return
	}
	key := rand.Text()
	g.sessions[digestOf(key)] = true
	g.renew()
	reply(w, key)
}

func (g *gate) private(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		admitted := g.sessions[presented(r)]
		g.mu.Unlock()
		if !admitted {
			http.Error(w, "This browser has no session.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
