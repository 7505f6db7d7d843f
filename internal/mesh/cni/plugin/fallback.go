package plugin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
)

// CredentialsFile holds Credentials, in the run directory.
const CredentialsFile = "credentials.json"

// Credentials let the plugin read a pod while the agent is away.
type Credentials struct{ Server, Root, Token string }

type named struct{ Name string }

type object struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct{ InitContainers []named }
}

// staysOutside reports whether the API says for certain that a pod needs no capture.
func staysOutside(ctx context.Context, runDir, namespace, name string) bool {
	var credentials Credentials
	text, err := os.ReadFile(filepath.Join(runDir, CredentialsFile))
	if err != nil || json.Unmarshal(text, &credentials) != nil {
		return false
	}
	path := "/api/v1/namespaces/" + url.PathEscape(namespace)
	pod, found := credentials.get(ctx, path+"/pods/"+url.PathEscape(name))
	const label = "istio.io/dataplane-mode"
	switch mode := pod.Metadata.Labels[label]; {
	case !found || mode == "ambient" || slices.Contains(pod.Spec.InitContainers, named{"istio-validation"}):
		return false
	case mode == "none":
		return true
	}
	home, found := credentials.get(ctx, path)
	return found && home.Metadata.Labels[label] != "ambient"
}

func (c Credentials) get(ctx context.Context, path string) (o object, found bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Server+path, nil)
	if err != nil {
		return o, false
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.Root))
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return o, false
	}
	defer response.Body.Close()
	found = response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(&o) == nil
	return o, found
}
