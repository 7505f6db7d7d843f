package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

// A crowd gives nil each time that a proxy has taken in a whole change of addresses, and of routes if it has them.
type crowd chan error

func (c crowd) await(ctx context.Context) (err error) {
	for i := 0; i < proxies && err == nil; i++ {
		select {
		case err = <-c:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func connect(ctx context.Context, c cluster, address string) (crowd, error) {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: xds.ServerName}
	if err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		root, err := c.CoreV1().Secrets(wire.RootNamespace).Get(ctx, reach.RootSecret, metav1.GetOptions{})
		return err == nil && config.RootCAs.AppendCertsFromPEM(root.Data[reach.RootCertificate]), nil
	}); err != nil {
		return nil, err
	}
	tokens := make([][]byte, services)
	if c.sidecars {
		tokens = make([][]byte, proxies)
	}
	for i := range tokens {
		wanted := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{xds.Audience}}}
		if c.sidecars {
			wanted.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: fmt.Sprint("pod-", i)}
		}
		token, err := c.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceName(i%services), wanted, create)
		if err != nil {
			return nil, err
		}
		tokens[i] = []byte(token.Status.Token)
	}
	all := make(crowd, proxies)
	for i := range proxies {
		bearer := xds.Bearer(func() ([]byte, error) { return tokens[i%len(tokens)], nil })
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithPerRPCCredentials(bearer))
		if err != nil {
			return nil, err
		}
		go func() { all <- all.follow(ctx, conn, c.types()) }()
	}
	return all, all.await(ctx)
}

func (c crowd) follow(ctx context.Context, conn *grpc.ClientConn, types []string) error {
	both := &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}
	stream, err := conn.NewStream(ctx, both, "/"+xds.ServiceName+"/DeltaAggregatedResources", grpc.WaitForReady(true))
	for _, typeURL := range types {
		if err == nil {
			err = stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: typeURL})
		}
	}
	for addresses, routes := 0, 0; err == nil; {
		response := &xdspb.DeltaDiscoveryResponse{}
		if err := stream.RecvMsg(response); err != nil {
			return err
		}
		if response.TypeUrl == wire.AddressType {
			addresses += len(response.Resources)
		}
		if response.TypeUrl == wire.RoutesType {
			routes += len(response.Resources)
		}
		if !response.More && addresses > 0 && (routes > 0 || !slices.Contains(types, wire.RoutesType)) {
			c <- nil
			addresses, routes = 0, 0
		}
		err = stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: response.TypeUrl, ResponseNonce: response.Nonce})
	}
	return err
}
