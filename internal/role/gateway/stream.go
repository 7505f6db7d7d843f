package gateway

import (
	"bufio"
	"bytes"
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
	"os"
	"time"

	"cluster.local/proa/internal/mesh/route"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// stream is an HTTPS response that never ends, with one route.Config on each line.
type stream struct{ url, tokenFile, caFile string }

// follow applies each configuration until ctx ends. While no server answers, the last stays in force.
func (s stream) follow(ctx context.Context, log *slog.Logger, apply func(route.Config)) {
	var failures int
	var last []byte
	for ctx.Err() == nil {
		err := s.read(ctx, func(line []byte) error {
			if failures = 0; bytes.Equal(line, last) {
				return nil
			}
			var config route.Config
			if err := json.Unmarshal(line, &config); err != nil {
				return err
			}
			last = line
			apply(config)
			return nil
		})
		const worthTelling = 10
		if failures++; failures == worthTelling && ctx.Err() == nil {
			log.Warn("no configuration stream; keeping the last configuration", "err", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(firstRetry*time.Duration(failures), lastRetry)):
		}
	}
}

// read opens its files afresh, since the node renews them.
func (s stream) read(ctx context.Context, each func(line []byte) error) error {
	token, tokenErr := os.ReadFile(s.tokenFile)
	authority, caErr := os.ReadFile(s.caFile)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err = errors.Join(tokenErr, caErr, err); err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(token)))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	dialer := net.Dialer{Timeout: 3 * time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 3}}
	transport := &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, TLSHandshakeTimeout: 10 * time.Second, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(response.Body, 512))
		return fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(why))
	}
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err == nil && len(bytes.TrimSpace(line)) > 0 {
			err = each(line)
		}
		if err != nil {
			return err
		}
	}
}
