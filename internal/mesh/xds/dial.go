package xds

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/local"
)

// Socket is the name, in a node's run directory, of the control plane's socket.
const Socket = "xds.sock"

// What a pod is given to reach the control plane.
const (
	// AddressVariable holds HOST:PORT. Without it, the cluster's API is the control plane.
	AddressVariable = "PROA_MESH_ADDRESS"
	// RootVariable holds the PEM root to believe, in place of the file ca.crt.
	RootVariable = "PROA_MESH_ROOT"
	// CredentialsDir holds the files token and ca.crt.
	CredentialsDir = "/var/run/secrets/proa"
	// Audience is that of the token.
	Audience = "istio-ca"
)

// A control plane that runs in pods is reached at this name, which its certificate has, and port.
const (
	ServerName = "istiod.istio-system.svc"
	Port       = "15012"
)

// Calls wait while the control plane is away.
func patient(longestPause time.Duration) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: longestPause / 20, Multiplier: 2, Jitter: 0.2, MaxDelay: longestPause},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
}

// Dial returns a connection to the control plane's socket.
func Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, append(patient(retryDelay), grpc.WithTransportCredentials(local.NewCredentials()))...)
}

// DialFromPod returns a connection under the pod's service account.
func DialFromPod(dialer net.Dialer) (*grpc.ClientConn, error) {
	address, config := os.Getenv(AddressVariable), &tls.Config{RootCAs: x509.NewCertPool(), ServerName: ServerName}
	if address == "" {
		address, config.ServerName = net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")), ""
	}
	root, err := []byte(os.Getenv(RootVariable)), error(nil)
	if len(root) == 0 {
		root, err = os.ReadFile(CredentialsDir + "/ca.crt")
	}
	if !config.RootCAs.AppendCertsFromPEM(root) {
		return nil, errors.Join(fmt.Errorf("neither %s nor %s/ca.crt holds the control plane's root", RootVariable, CredentialsDir), err)
	}
	dialer.Timeout, dialer.KeepAliveConfig = 3*time.Second, net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 3}
	token := Bearer(func() ([]byte, error) { return os.ReadFile(CredentialsDir + "/token") }) // which the node renews
	return grpc.NewClient("passthrough:///"+address, slices.Concat(patient(2*time.Second), []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithPerRPCCredentials(token),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		}),
	})...)
}

// A Bearer returns the token for a call.
type Bearer func() ([]byte, error)

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (b Bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := b()
	return map[string]string{"authorization": "Bearer " + string(bytes.TrimSpace(token))}, err
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (Bearer) RequireTransportSecurity() bool { return true }
