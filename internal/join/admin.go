package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/pki"
)

// keepExpired is how long an expired token is kept, so that it is refused as such.
const keepExpired = 7 * 24 * time.Hour

// An Admin manages a cluster's tokens and nodes.
type Admin struct {
	Client kubernetes.Interface
	config *rest.Config
	http   *http.Client
}

// NewAdmin returns one that acts by an administrator's kubeconfig.
func NewAdmin(kubeconfig string) (*Admin, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // The server is on this machine.
	config.QPS = -1
	a := &Admin{config: config}
	if a.http, err = rest.HTTPClientFor(config); err == nil {
		a.Client, err = kubernetes.NewForConfigAndClient(config, a.http)
	}
	return a, err
}

// CreateToken returns a new token. The cluster keeps only its hash.
func (a *Admin) CreateToken(ctx context.Context, server bool, lifetime time.Duration) (Token, error) {
	authority, err := pki.ParseCertificate(a.config.CAData)
	if err != nil {
		return Token{}, fmt.Errorf("read the kubeconfig's authority: %w", err)
	}
	earlier, err := a.Tokens(ctx)
	for _, terms := range earlier {
		if time.Since(terms.Expires) > keepExpired {
			_ = a.DeleteToken(ctx, terms.ID) // or else the next time
		}
	}
	token := newToken(pki.KeyID(authority))
	if err == nil {
		record := token.record(Terms{Server: server, Expires: time.Now().Add(lifetime)})
		_, err = a.Client.CoreV1().Secrets(record.Namespace).Create(ctx, record, metav1.CreateOptions{})
	}
	return token, err
}

// Tokens returns the terms of every token.
func (a *Admin) Tokens(ctx context.Context) (all []Terms, err error) {
	list, err := a.Client.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "type=" + tokenType})
	if err != nil {
		return nil, err
	}
	for _, record := range list.Items {
		all = append(all, termsOf(&record))
	}
	return all, nil
}

// DeleteToken takes a token or its ID.
func (a *Admin) DeleteToken(ctx context.Context, id string) error {
	if token, err := ParseToken(id); err == nil {
		id = token.ID
	}
	err := a.Client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, tokenPrefix+id, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no token %.14q; `proa token ls` shows their IDs", id)
	}
	return err
}

// ErrNoNode reports that a cluster has no node of some name.
var ErrNoNode = errors.New("there is no such node")

// RemoveNode deletes a Node, and if it is a server's, its member of the store.
func (a *Admin) RemoveNode(ctx context.Context, name string) error {
	if CheckName(name) != nil {
		return fmt.Errorf("%q: %w", name, ErrNoNode)
	}
	var found bool
	answer, err := a.post(ctx, NodesPath+name+"/remove", strings.NewReader("{}"))
	if err == nil {
		err = json.Unmarshal(answer, &found)
	}
	if err == nil && !found {
		return fmt.Errorf("%s: %w", name, ErrNoNode)
	}
	return err
}

// A Delivery is how an image archive fared on one node.
type Delivery struct {
	Node    string   `json:"node"`
	Names   []string `json:"names,omitempty"`
	Failure string   `json:"failure,omitempty"`
}

// CopyImages has every node import an archive.
func (a *Admin) CopyImages(ctx context.Context, archive io.Reader) (all []Delivery, err error) {
	answer, err := a.post(ctx, ImagesPath, archive)
	if err == nil {
		err = json.Unmarshal(answer, &all)
	}
	return all, err
}

// Export writes all that the store holds.
func (a *Admin) Export(ctx context.Context, w io.Writer) error {
	answer, err := a.open(ctx, ExportPath, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(w, answer)
	return err
}

func (a *Admin) post(ctx context.Context, path string, body io.Reader) ([]byte, error) {
	answer, err := a.open(ctx, path, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(answer)
}

func (a *Admin) open(ctx context.Context, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, a.config.Host+path, body)
	if err != nil {
		return nil, err
	}
	response, err := a.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, Failure(response)
	}
	return response.Body, nil
}
