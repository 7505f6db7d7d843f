package server

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/link"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
)

const (
	peerPort = 2380
	// etcd takes its certificate from a file, so it lasts as long as the authority.
	peerLifetime = 10 * 365 * 24 * time.Hour
)

func (w *wiring) pkiDir() string { return filepath.Join(w.Node.DataDir, "pki") }

func (w *wiring) self() store.Server {
	ip := w.Node.IPs[0]
	return store.Server{Name: w.Node.Name, API: netip.AddrPortFrom(ip, join.Port), Peer: netip.AddrPortFrom(ip, peerPort), PodCIDRs: w.Node.PodCIDRs}
}

// asServer is this server's identity towards the others.
func (w *wiring) asServer() pki.Source {
	return w.ca.Source(pki.Subject{Name: join.User(w.Node.Name), Groups: append(join.Groups(), "system:masters")})
}

// peering gives the embedded member its identity, under an authority that signs no node's.
func (w *wiring) peering() (*store.Peering, error) {
	authority, err := pki.LoadOrCreateAuthority(w.pkiDir(), "etcd-ca")
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue(pki.Subject{Name: w.Node.Name, IPs: w.Node.IPs[:1], Lifetime: peerLifetime, Stored: true})
	if err != nil {
		return nil, err
	}
	p := &store.Peering{
		Name: w.Node.Name, Address: w.self().Peer,
		Identity: filepath.Join(node.RunDir, "etcd-peer.pem"), CA: filepath.Join(node.RunDir, "etcd-ca.pem"),
	}
	if w.state.Joined {
		servers := slices.DeleteFunc(slices.Concat(w.Joining.Servers, w.state.Servers), func(s string) bool { return s == w.self().API.String() })
		caller := join.Caller{TLS: join.TLS(w.ca.Pool(), w.asServer()), Servers: servers}
		p.Join = func(ctx context.Context) (members []store.Member, err error) {
			err = join.Persist(ctx, w.Log, func() (err error) {
				members, err = join.Call[[]store.Member](ctx, caller, join.MembersPath, w.self())
				return err
			})
			return members, err
		}
	}
	cert, key, err := pki.EncodePEM(pair)
	return p, errors.Join(err, atomicfile.Write(p.Identity, slices.Concat(cert, key), 0o600), atomicfile.Write(p.CA, authority.CertPEM(), 0o600))
}

// wireGrowth restarts a lone server when another first asks to join, since its
// member's pace and its listener are fixed when it starts.
func (w *wiring) wireGrowth() {
	w.Add("growth", func(ctx context.Context) error {
		if !await.AllClosed(ctx, w.grow) {
			return nil
		}
		if err := w.state.Update(func() { w.state.Store = join.Embedded }); err != nil {
			return err
		}
		return fmt.Errorf("a second server is joining: %w", parts.ErrRestart)
	})
}

// sharedFiles returns the keys that all servers have, and the configuration that they begin with.
func (w *wiring) sharedFiles(request join.Request) (map[string][]byte, error) {
	if err := checkStore(w.store, request.External); err != nil {
		return nil, err
	}
	if w.store == join.Lone {
		select {
		case w.grow <- struct{}{}:
		default:
		}
		return nil, errors.New("the server is restarting in order to take a peer")
	}
	paths := w.Files.within(w.Node.DataDir).ByPlace()
	for _, name := range []string{"pki/ca.pem", "pki/etcd-ca.pem", "pki/mesh-ca.pem", api.FrontProxyFile, api.TokenKeyFile} {
		paths[name] = filepath.Join(w.Node.DataDir, name)
	}
	files := map[string][]byte{}
	for name, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files[name] = data
	}
	return files, nil
}

// makeSharedKeys makes the authorities that a lone server makes only when it needs them.
func (w *wiring) makeSharedKeys() error {
	_, etcdErr := pki.LoadOrCreateAuthority(w.pkiDir(), "etcd-ca")
	_, meshErr := pki.LoadOrCreateAuthority(w.pkiDir(), "mesh-ca")
	return errors.Join(etcdErr, meshErr)
}

// wireUplink links this server's node to the other servers.
func (w *wiring) wireUplink(wired node.Node) error {
	uplink := link.NewUplink(link.UplinkConfig{
		State: w.state, Given: w.Joining.Servers, Own: w.self().API.String(), Authority: w.ca.Pool(), Certificate: w.asServer(),
	}, w.LogFor("link"))
	w.Add("link", func(ctx context.Context) error { return uplink.Run(ctx, w.Node.Services(wired)) })
	return uplink.Follow(w.api.Informers().Discovery().V1().EndpointSlices().Informer())
}
