// Package join lets machines into a cluster, and keeps them in it.
//
// A token lets a machine make one Node, whose name must be free. The Node then
// bears the ID of the machine's key, and that key alone is what a certificate is
// renewed for, however long ago the last one lapsed. Deleting the Node ends both
// the renewals and the use of the certificate.
//
// No token and no key is sent before the server has shown that it holds the
// authority which the token pins.
package join

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// What a server answers beside the Kubernetes API.
const (
	Root          = "/proa/v1/"
	AuthorityPath = Root + "ca"      // for anyone
	JoinPath      = Root + "join"    // a Request, for a Grant
	GridPath      = Root + "grid"    // for nodes
	MembersPath   = Root + "members" // this and the rest for administrators
	NodesPath     = Root + "nodes/"
	ImagesPath    = Root + "images"
	ExportPath    = Root + "export"
)

const (
	// KeyAnnotation holds, on a Node that joined, the ID of its key.
	KeyAnnotation = "proa/node-key"
	// Group is that of proa's own nodes, which read what their network needs.
	Group = "proa:nodes"
	// Port is where servers listen.
	Port = 6443

	userPrefix = "system:node:"
)

// User is a node's name as a user of the API.
func User(node string) string { return userPrefix + node }

// Groups are a node's.
func Groups() []string { return []string{"system:nodes", Group} }

// NodeOf returns the node that a certificate names. It does not verify it.
func NodeOf(certificate *x509.Certificate) (name string, ok bool) {
	name, ok = strings.CutPrefix(certificate.Subject.CommonName, userPrefix)
	return name, ok && slices.Contains(certificate.Subject.Organization, Group)
}

// IsAdministrator tells whether a certificate is an administrator's or a server's.
// It does not verify it.
func IsAdministrator(certificate *x509.Certificate) bool {
	return slices.Contains(certificate.Subject.Organization, "system:masters")
}

// A Request asks for a certificate for the key of the connection's client.
type Request struct {
	Name  string `json:"name"`
	Token string `json:"token,omitempty"` // not needed for a renewal
	// Server asks for the cluster's keys too, and External says that the new
	// server has been told of an external etcd.
	Server   bool           `json:"server,omitzero"`
	External bool           `json:"external,omitzero"`
	Taints   []corev1.Taint `json:"taints,omitempty"`
}

// A Grant is the answer to a Request.
type Grant struct {
	Certificate []byte         `json:"certificate"` // DER
	Ranges      Ranges         `json:"ranges"`
	PodCIDRs    []netip.Prefix `json:"podCIDRs"`
	// Files are for a server, by their place in its data directory.
	Files map[string][]byte `json:"files,omitempty"`
}

// A Refusal is an answer that asking again would not change.
type Refusal string

func (r Refusal) Error() string { return string(r) }
