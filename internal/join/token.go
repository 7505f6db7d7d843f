package join

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/textfile"
)

const (
	tokenType   = "proa/join-token"
	tokenPrefix = "proa-token-"
)

var tokenPattern = regexp.MustCompile(`^proa1\.([a-z2-7]{8})\.([a-z2-7]{26})\.([a-z2-7]{52})$`)

// A Token lets machines join until it expires.
type Token struct {
	ID        string
	secret    string
	Authority string // the ID of the key of the cluster's authority
}

func newToken(authority string) Token {
	return Token{strings.ToLower(rand.Text()[:8]), strings.ToLower(rand.Text()[:26]), authority}
}

// ParseToken reads a token, however the file that held it was saved.
func ParseToken(text string) (Token, error) {
	parts := tokenPattern.FindStringSubmatch(strings.TrimSpace(string(textfile.Clean([]byte(text)))))
	if parts == nil {
		return Token{}, errors.New("the token is malformed; copy the whole line that `proa token create` prints")
	}
	return Token{parts[1], parts[2], parts[3]}, nil
}

// Text is the token as users pass it on.
func (t Token) Text() string { return "proa1." + t.ID + "." + t.secret + "." + t.Authority }

func (t Token) hash() []byte { return fmt.Appendf(nil, "%x", sha256.Sum256([]byte(t.secret))) }

// Terms are what the cluster knows of a token, its hash aside.
type Terms struct {
	ID      string
	Server  bool // it also lets servers join, which get the cluster's keys
	Expires time.Time
}

// Role is the most that the token makes of a machine.
func (t Terms) Role() string {
	if t.Server {
		return "server"
	}
	return "agent"
}

func (t Token) record(terms Terms) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: tokenPrefix + t.ID}, Type: tokenType,
		Data: map[string][]byte{"sha256": t.hash(), "role": []byte(terms.Role()), "expires": []byte(terms.Expires.UTC().Format(time.RFC3339Nano))},
	}
}

func termsOf(record *corev1.Secret) Terms {
	expires, _ := time.Parse(time.RFC3339Nano, string(record.Data["expires"])) // or else long ago
	return Terms{strings.TrimPrefix(record.Name, tokenPrefix), string(record.Data["role"]) == "server", expires}
}

// judge says why a token does not let a machine in. The record is nil if there is none.
func (t Token) judge(record *corev1.Secret, server bool, now time.Time) error {
	if record == nil || record.Type != tokenType || subtle.ConstantTimeCompare(record.Data["sha256"], t.hash()) != 1 {
		return Refusal("the token is wrong, or has been deleted; make another with `proa token create`")
	}
	switch terms := termsOf(record); {
	case !now.Before(terms.Expires):
		return Refusal(fmt.Sprintf("the token expired at %s; make another with `proa token create`", terms.Expires.Format(time.RFC3339)))
	case server && !terms.Server:
		return Refusal("the token is for agents only; make one for servers with `proa token create --server`")
	}
	return nil
}
