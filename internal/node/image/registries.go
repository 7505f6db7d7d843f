package image

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/textfile"
	"cluster.local/proa/internal/textfile/yamltext"
)

// DefaultRegistries is the file of registries that is read, if it exists, when none is named.
const DefaultRegistries = "/etc/proa/registries.yaml"

// helperLimit bounds a credential helper's run.
const helperLimit = time.Minute

// A Registry says how to reach one registry, or all that match a pattern.
type Registry struct {
	Mirrors []string `json:"mirrors"` // HOST[:PORT][/PREFIX]; tried in order, before the registry itself

	CA          string `json:"ca"` // a file, trusted besides the machine's own
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	PlainHTTP   bool   `json:"plainHTTP"`

	Username         string `json:"username"`
	Password         string `json:"password"`
	CredentialHelper string `json:"credentialHelper"` // NAME, for the program docker-credential-NAME
}

// Registries are keyed by HOST[:PORT], in which * stands for any characters.
type Registries map[string]Registry

// ReadRegistries reads and checks a file of them, or the default one if file is empty.
// Paths in it are relative to its folder.
func ReadRegistries(file string) (registries Registries, err error) {
	text, err := textfile.Read(cmp.Or(file, DefaultRegistries))
	if file == "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the registries file: %w", err)
	}
	file = cmp.Or(file, DefaultRegistries)
	registries = Registries{}
	documents, err := yamltext.Documents(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	for _, document := range documents {
		var some Registries
		if err := yaml.UnmarshalStrict(document, &some); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for pattern, r := range some {
			if _, repeated := registries[pattern]; repeated {
				return nil, fmt.Errorf("%s: %s is listed twice", file, pattern)
			}
			if registries[pattern], err = r.complete(pattern, filepath.Dir(file)); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", file, pattern, err)
			}
		}
	}
	return registries, nil
}

func (r Registry) complete(pattern, dir string) (Registry, error) {
	if pattern == "" || strings.ContainsAny(pattern, "/ ") {
		return r, errors.New("a registry is named HOST or HOST:PORT, with no scheme or path")
	}
	for i, mirror := range r.Mirrors {
		r.Mirrors[i] = strings.TrimSuffix(strings.TrimPrefix(mirror, "https://"), "/")
		if u, err := url.Parse("//" + r.Mirrors[i]); err != nil || u.Host == "" || u.User != nil || strings.Contains(r.Mirrors[i], "//") {
			return r, fmt.Errorf("the mirror %q is not HOST[:PORT][/PREFIX]; for plain HTTP, give its host an entry with plainHTTP", mirror)
		}
	}
	for _, file := range []*string{&r.CA, &r.Certificate, &r.Key} {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(dir, *file)
		}
	}
	if r.CredentialHelper != "" && (r.Username != "" || strings.Contains(r.CredentialHelper, "/")) {
		return r, errors.New("credentialHelper is the NAME of docker-credential-NAME on PATH, and takes the place of a username")
	}
	_, err := r.tlsConfig()
	return r, err
}

// find returns the entry for a host: its own, or else that of the longest pattern that matches.
func (all Registries) find(host string) Registry {
	if r, ok := all[host]; ok {
		return r
	}
	for _, pattern := range slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }) {
		if matches, _ := path.Match(pattern, host); matches {
			return all[pattern]
		}
	}
	return Registry{}
}

func (r Registry) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if r.CA != "" {
		text, err := textfile.Read(r.CA)
		if err != nil {
			return nil, err
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form", r.CA)
		}
	}
	if r.Certificate != "" || r.Key != "" {
		pair, err := pki.LoadPair(r.Certificate, r.Key)
		if err != nil {
			return nil, fmt.Errorf("read its certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// login returns the node's own credentials for a host.
func (r Registry) login(ctx context.Context, host string) (authn.Authenticator, error) {
	if r.CredentialHelper == "" {
		if r.Username == "" {
			return authn.Anonymous, nil
		}
		return &authn.Basic{Username: r.Username, Password: r.Password}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, helperLimit)
	defer cancel()
	if host == dockerHub {
		host = authn.DefaultAuthKey
	}
	helper := exec.CommandContext(ctx, "docker-credential-"+r.CredentialHelper, "get")
	helper.Stdin, helper.WaitDelay = strings.NewReader(host), time.Second
	output, err := helper.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if bytes.Contains(output, []byte("credentials not found")) { // the protocol has no other sign
			return authn.Anonymous, nil
		}
		err = fmt.Errorf("%w: %.200s", err, bytes.TrimSpace(append(output, exit.Stderr...)))
	}
	var answer struct{ Username, Secret string }
	if err == nil && json.Unmarshal(output, &answer) != nil {
		err = errors.New("its answer is not JSON")
	}
	if err != nil {
		return nil, fmt.Errorf("run the credential helper %s: %w", helper.Args[0], err)
	}
	if answer.Username == "<token>" {
		return authn.FromConfig(authn.AuthConfig{IdentityToken: answer.Secret}), nil
	}
	return &authn.Basic{Username: answer.Username, Password: answer.Secret}, nil
}
