package join

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/pki"
)

// A Desk is where a server takes Requests.
type Desk struct {
	Client    kubernetes.Interface
	Authority *pki.Authority
	Ranges    Ranges
	Lifetime  time.Duration // of a node's certificate
	// Servers returns the pod ranges of each server by name. Both are taken even
	// while it has no Node.
	Servers func(context.Context) (map[string][]netip.Prefix, error)
	// Files returns what a new server needs, or why none can join now.
	Files func(Request) (map[string][]byte, error)
	Log   *slog.Logger
}

// Serve returns a handler that reads a Question and answers with what decide returns.
func Serve[Question, Answer any](decide func(*http.Request, Question) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var question Question
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(callTimeout)) // Both of our protocols support it.
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<10)).Decode(&question); err != nil {
			Fail(w, Refusal("read the request: "+err.Error()))
		} else if answer, err := decide(r, question); err != nil {
			Fail(w, err)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer) // The caller asks again.
		}
	}
}

// Fail answers with an error, in the way that Failure reads.
func Fail(w http.ResponseWriter, err error) {
	if Refused(err) {
		http.Error(w, err.Error(), http.StatusForbidden)
	} else {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// Register adds the paths that need no certificate.
func (d *Desk) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET "+AuthorityPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(d.Authority.CertPEM()) })
	mux.Handle("POST "+JoinPath, Serve(func(r *http.Request, request Request) (Grant, error) {
		if len(r.TLS.PeerCertificates) == 0 {
			return Grant{}, Refusal("a node must show its key")
		}
		grant, err := d.grant(r.Context(), request, r.TLS.PeerCertificates[0])
		if Refused(err) {
			d.Log.Warn("node refused", "from", r.RemoteAddr, "reason", err)
		}
		return grant, err
	}))
}

// CheckName says why a name cannot be a node's.
func CheckName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > validation.LabelValueMaxLength {
		return Refusal(fmt.Sprintf("%.80q cannot name a node; give --node-name at most 63 lower-case letters, digits, dots and inner dashes", name))
	}
	return nil
}

// grant decides on a request from whoever holds the key of the certificate shown.
func (d *Desk) grant(ctx context.Context, request Request, shown *x509.Certificate) (grant Grant, err error) {
	if err := CheckName(request.Name); err != nil {
		return grant, err
	}
	node, err := d.Client.CoreV1().Nodes().Get(ctx, request.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return grant, err
	}
	exists, key := err == nil, pki.KeyID(shown)
	own := exists && node.Annotations[KeyAnnotation] == key
	if !own || request.Server {
		if err := d.checkToken(ctx, request); err != nil {
			return grant, err
		}
	}
	if exists && !own {
		return grant, nameTaken(request.Name)
	}
	if request.Server {
		if grant.Files, err = d.Files(request); err != nil {
			return Grant{}, err
		}
	}
	if !own {
		if node, err = d.create(ctx, request, key); err != nil {
			return Grant{}, err
		}
		d.Log.Info("node joined", "node", node.Name, "podCIDRs", node.Spec.PodCIDRs)
	}
	grant.Ranges, grant.PodCIDRs = d.Ranges, PodCIDRs(node)
	// It names no address, since the node could claim a server's.
	grant.Certificate, err = d.Authority.Sign(pki.Subject{Name: User(node.Name), Groups: Groups(), Lifetime: d.Lifetime}, shown.PublicKey)
	return grant, err
}

func nameTaken(name string) error {
	return Refusal(fmt.Sprintf("the cluster has another node named %s; choose a free name with --node-name, or run `proa node rm %[1]s` on a server", name))
}

func (d *Desk) checkToken(ctx context.Context, request Request) error {
	if request.Token == "" {
		return Refusal(fmt.Sprintf("node %s was removed from its cluster; `proa down --purge` lets the machine join anew", request.Name))
	}
	token, err := ParseToken(request.Token)
	if err != nil {
		return Refusal(err.Error())
	}
	record, err := d.Client.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, tokenPrefix+token.ID, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		record = nil
	} else if err != nil {
		return err
	}
	return token.judge(record, request.Server, time.Now())
}

// create makes the Node. The store gives each range to one such Node only, so of
// two that choose the same at once, one has to choose again.
func (d *Desk) create(ctx context.Context, request Request, key string) (*corev1.Node, error) {
	nodes := d.Client.CoreV1().Nodes()
	for {
		servers, serversErr := d.Servers(ctx)
		list, listErr := nodes.List(ctx, metav1.ListOptions{})
		if err := errors.Join(serversErr, listErr); err != nil {
			return nil, err
		} else if servers[request.Name] != nil {
			return nil, nameTaken(request.Name)
		}
		var taken []netip.Prefix
		for _, ranges := range servers {
			taken = append(taken, ranges...)
		}
		for _, node := range list.Items {
			taken = append(taken, PodCIDRs(&node)...)
		}
		shares, err := d.Ranges.Allocate(taken)
		if err != nil {
			return nil, err
		}
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: request.Name, Annotations: map[string]string{KeyAnnotation: key}}}
		node.Spec.Taints = slices.Clone(request.Taints)
		for _, share := range shares {
			node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, share.String())
		}
		switch node, err = nodes.Create(ctx, node, metav1.CreateOptions{}); {
		case apierrors.IsAlreadyExists(err):
			return nil, nameTaken(request.Name)
		case apierrors.IsInvalid(err) || apierrors.IsForbidden(err):
			return nil, Refusal(err.Error())
		case !apierrors.IsConflict(err):
			return node, err
		}
	}
}

// PodCIDRs returns a Node's ranges.
func PodCIDRs(node *corev1.Node) (ranges []netip.Prefix) {
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}
