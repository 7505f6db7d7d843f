package join

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/lifeline"
	"cluster.local/proa/internal/pki"
)

// ParseServer turns a server's URL, or its host alone, into HOST:PORT.
func ParseServer(text string) (string, error) {
	full := text
	if !strings.Contains(text, "://") {
		full = "https://" + text
	}
	u, err := url.Parse(full)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.User != nil || u.RawQuery != "" {
		return "", fmt.Errorf("%q is not a server's URL, such as https://192.0.2.1:%d", text, Port)
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), strconv.Itoa(Port))), nil
}

// TLS returns the settings with which to reach any server of an authority, at
// whatever address.
func TLS(authority *x509.CertPool, own pki.Source) *tls.Config {
	return &tls.Config{
		RootCAs: authority, ServerName: "kubernetes", GetClientCertificate: own.ForClient, MinVersion: tls.VersionTLS13,
		VerifyConnection: func(state tls.ConnectionState) error {
			if name := state.PeerCertificates[0].Subject.CommonName; name != "kube-apiserver" {
				return fmt.Errorf("the peer is %s, and no server", name)
			}
			return nil
		},
	}
}

// A Caller calls servers.
type Caller struct {
	TLS     *tls.Config
	Servers []string // as HOST:PORT
}

const (
	callTimeout = 20 * time.Second
	maxAnswer   = 4 << 20
)

// Call posts to the first server that gives an answer or a Refusal.
func Call[Answer, Question any](ctx context.Context, c Caller, path string, question Question) (answer Answer, err error) {
	body, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	if body, err = c.do(ctx, http.MethodPost, path, body); err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}

func (c Caller) do(ctx context.Context, method, path string, body []byte) (answer []byte, err error) {
	client := &http.Client{
		Transport:     &http.Transport{DialContext: lifeline.Brief.Dial, TLSClientConfig: c.TLS, TLSHandshakeTimeout: callTimeout / 4, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       callTimeout,
	}
	ask := func(server string) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, method, "https://"+server+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if errors.Is(err, http.ErrSchemeMismatch) {
			return nil, Refusal(server + " is not a proa server: it speaks plain HTTP")
		} else if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, Failure(response)
		}
		return io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	}
	err = errors.New("no server is known")
	for _, server := range c.Servers {
		if answer, err = ask(server); err == nil || Refused(err) {
			break
		}
	}
	return answer, err
}

// Failure returns the error in a response.
func Failure(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // what there is of it
	text := cmp.Or(strings.TrimSpace(string(body)), response.Status)
	if response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusTooManyRequests {
		return Refusal(text)
	}
	return errors.New(text)
}

// Refused tells whether an error is a Refusal.
func Refused(err error) bool {
	_, ok := errors.AsType[Refusal](err)
	return ok
}

// Persist tries until it succeeds or is refused, or ctx ends. A machine may well
// start before its servers do.
func Persist(ctx context.Context, log *slog.Logger, try func() error) error {
	for pause, said := 20*time.Millisecond, ""; ; pause = min(2*pause, 2*time.Second) {
		err := try()
		if err == nil || Refused(err) {
			return err
		}
		if err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			log.Warn("no server has answered; still trying", "error", err)
		}
		if !await.Pause(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// fetchAuthority gets the certificate of the authority that a token pins. Until
// the two are compared the server could be anyone, and is told nothing.
func fetchAuthority(ctx context.Context, servers []string, token Token) (*x509.Certificate, error) {
	text, err := Caller{&tls.Config{InsecureSkipVerify: true}, servers}.do(ctx, http.MethodGet, AuthorityPath, nil)
	if err != nil && !Refused(err) {
		return nil, err
	}
	authority, err := pki.ParseCertificate(text)
	if err != nil {
		return nil, Refusal(fmt.Sprintf("%s is not a proa server", strings.Join(servers, " or ")))
	}
	if pki.KeyID(authority) != token.Authority {
		return nil, Refusal(fmt.Sprintf("the token is for another cluster than the one at %s", strings.Join(servers, " or ")))
	}
	return authority, nil
}
