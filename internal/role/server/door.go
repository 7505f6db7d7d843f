package server

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/mesh/controlplane"
)

// wireDoor makes what a server answers beside the API: joins, links, and the
// administrator's requests about nodes.
func (w *wiring) wireDoor() (err error) {
	if w.doorClient, err = kubernetes.NewForConfig(w.api.ClientConfig("system:proa:join", "system:masters")); err != nil {
		return err
	}
	nodes := w.api.Informers().Core().V1().Nodes()
	w.hub.Name, w.hub.Nodes, w.hub.Log = w.Node.Name, nodes.Lister(), w.LogFor("link")
	w.hub.Mesh = func(ctx context.Context, conn net.Conn, node string) {
		if await.AllClosed(ctx, w.wired) {
			w.mesh.Accept(ctx, conn, node)
		}
	}
	w.guard, err = join.NewGuard(w.doorClient, nodes.Informer())
	return err
}

// front puts the door before the API.
func (w *wiring) front(api http.Handler) http.Handler {
	mux := http.NewServeMux()
	(&join.Desk{
		Client: w.doorClient, Authority: w.ca, Ranges: w.state.Ranges, Lifetime: w.NodeCertificateLifetime,
		Servers: w.serversRanges, Files: w.sharedFiles, Log: w.LogFor("join"),
	}).Register(mux)
	mux.Handle("GET "+join.GridPath, w.guard.Wrap(w.verified(w.hub.Serve)))
	mux.Handle("POST "+join.MembersPath, w.forAdministrators(join.Serve(func(r *http.Request, server store.Server) ([]store.Member, error) {
		members, err := w.api.Store().AddMember(r.Context(), server)
		if errors.Is(err, store.ErrMember) {
			err = join.Refusal(err.Error())
		}
		return members, err
	})))
	mux.Handle("POST "+join.NodesPath+"{name}/remove", w.forAdministrators(join.Serve(w.removeNode)))
	mux.Handle("POST "+join.ImagesPath, w.forAdministrators(w.copyImages))
	mux.Handle("POST "+join.ExportPath, w.forAdministrators(w.exportStore))
	api = w.guard.Wrap(api)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, join.Root):
			mux.ServeHTTP(rw, r)
		case controlplane.Serves(r):
			w.serveMesh(rw, r)
		default:
			api.ServeHTTP(rw, r)
		}
	})
}

// serveMesh takes the calls of pods, which bring a token, and of administrators, who bring a certificate.
func (w *wiring) serveMesh(rw http.ResponseWriter, r *http.Request) {
	if !await.AllClosed(r.Context(), w.wired) {
		return
	} else if len(r.TLS.PeerCertificates) == 0 {
		w.mesh.ServeHTTP(rw, r)
		return
	}
	w.forAdministrators(func(rw http.ResponseWriter, r *http.Request) {
		w.mesh.ServeHTTP(rw, r.WithContext(controlplane.AsAdministrator(r.Context())))
	})(rw, r)
}

func (w *wiring) verified(next func(http.ResponseWriter, *http.Request, *x509.Certificate)) http.HandlerFunc {
	clients := x509.VerifyOptions{Roots: w.ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	return func(rw http.ResponseWriter, r *http.Request) {
		if len(r.TLS.PeerCertificates) == 0 {
			http.Error(rw, "this path needs a client certificate", http.StatusUnauthorized)
		} else if _, err := r.TLS.PeerCertificates[0].Verify(clients); err != nil {
			http.Error(rw, err.Error(), http.StatusUnauthorized)
		} else {
			next(rw, r, r.TLS.PeerCertificates[0])
		}
	}
}

func (w *wiring) forAdministrators(next http.HandlerFunc) http.HandlerFunc {
	return w.verified(func(rw http.ResponseWriter, r *http.Request, client *x509.Certificate) {
		if join.IsAdministrator(client) {
			next(rw, r)
		} else {
			join.Fail(rw, join.Refusal("this path is for the group system:masters"))
		}
	})
}

func (w *wiring) serversRanges(ctx context.Context) (map[string][]netip.Prefix, error) {
	roster, err := w.api.Store().Servers(ctx)
	ranges := map[string][]netip.Prefix{w.Node.Name: w.Node.PodCIDRs}
	for _, server := range roster {
		ranges[server.Name] = server.PodCIDRs
	}
	return ranges, err
}

func (w *wiring) removeNode(r *http.Request, _ struct{}) (found bool, err error) {
	name := r.PathValue("name")
	if name == w.Node.Name && w.store == join.Lone {
		return false, join.Refusal(name + " is the only server, and so cannot be removed")
	}
	servers, err := w.serversRanges(r.Context())
	if err != nil {
		return false, err
	}
	err = w.api.Store().Remove(r.Context(), name, func() error {
		return w.doorClient.CoreV1().Nodes().Delete(r.Context(), name, metav1.DeleteOptions{})
	})
	if apierrors.IsNotFound(err) {
		return servers[name] != nil, nil
	}
	return true, err
}

// copyImages has every node import the archive in the request.
func (w *wiring) copyImages(rw http.ResponseWriter, r *http.Request) {
	spool, err := os.CreateTemp(w.Node.DataDir, "archive-")
	if err != nil {
		join.Fail(rw, err)
		return
	}
	defer spool.Close()
	removeErr := os.Remove(spool.Name()) // so that a crash leaves nothing
	size, err := io.Copy(spool, r.Body)
	if err := errors.Join(removeErr, err); err != nil {
		join.Fail(rw, fmt.Errorf("keep the archive: %w", err))
		return
	}
	archive := io.NewSectionReader(spool, 0, size)
	names, err := w.Node.Import(r.Context(), archive)
	if err != nil {
		join.Fail(rw, err)
		return
	}
	all := append([]join.Delivery{{Node: w.Node.Name, Names: names}}, w.hub.CopyImages(r.Context(), archive)...)
	_ = json.NewEncoder(rw).Encode(all) // The caller notices.
}
