package survey

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

// The labels of the pods that can be asked, by Istio's names.
const (
	replicaLabel = "app=istiod"
	sidecarLabel = "security.istio.io/tlsMode=istio"
	pageSize     = 50
)

// An Informant is a replica of the control plane, or a sidecar that leads to one.
type Informant struct {
	name    string
	scope   string // the namespace that it may know of, if not all
	options []grpc.DialOption
	// address is good until ctx ends.
	address func(ctx context.Context) (string, error)
}

func (i Informant) ask(ctx context.Context, question string, names []string) (string, []*xdspb.ClientConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	address, err := i.address(ctx)
	if err != nil {
		return "", nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1 << 30))}, i.options...)...)
	if err != nil {
		return "", nil, err
	}
	defer conn.Close()
	return xds.Ask(ctx, conn, question, names...)
}

// A Cluster is the way to a mesh.
type Cluster struct {
	Config *rest.Config
	Client kubernetes.Interface
}

// Replicas returns the control plane's pods or, where there are none, the cluster's own servers.
func (c Cluster) Replicas(ctx context.Context) (found []Informant, err error) {
	pods, err := c.Client.CoreV1().Pods(wire.RootNamespace).List(ctx, metav1.ListOptions{LabelSelector: replicaLabel, FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, err
	} else if len(pods.Items) == 0 {
		return c.servers(ctx)
	}
	root, err := c.Client.CoreV1().Secrets(wire.RootNamespace).Get(ctx, reach.RootSecret, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	wanted := authenticationv1.TokenRequestSpec{Audiences: []string{xds.Audience}, ExpirationSeconds: new(int64(600))}
	token, err := c.Client.CoreV1().ServiceAccounts(wire.RootNamespace).CreateToken(ctx, "default", &authenticationv1.TokenRequest{Spec: wanted}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: xds.ServerName}
	config.RootCAs.AppendCertsFromPEM(root.Data[reach.RootCertificate])
	bearer := xds.Bearer(func() ([]byte, error) { return []byte(token.Status.Token), nil })
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			found = append(found, c.inPod(pod, xds.Port, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithPerRPCCredentials(bearer)))
		}
	}
	return found, nil
}

func (c Cluster) servers(ctx context.Context) (found []Informant, err error) {
	config, err := rest.TLSConfigFor(c.Config)
	if err != nil {
		return nil, err
	}
	add := func(address string) {
		found = append(found, Informant{
			name: "the server at " + address, options: []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(config))},
			address: func(context.Context) (string, error) { return address, nil },
		})
	}
	slice, err := c.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if own, err := url.Parse(c.Config.Host); err == nil && len(slice.Endpoints) <= 1 {
		add(own.Host)
		return found, nil
	}
	for _, endpoint := range slice.Endpoints {
		for _, port := range slice.Ports {
			add(net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
		}
	}
	return found, nil
}

// Sidecars returns up to limit running ones, of a namespace or of all, and whether there are more.
func (c Cluster) Sidecars(ctx context.Context, namespace string, limit int) (found []Informant, more bool, err error) {
	options := metav1.ListOptions{LabelSelector: sidecarLabel, FieldSelector: "status.phase=Running"}
	for len(found) < limit {
		options.Limit = int64(min(pageSize, limit-len(found)))
		page, err := c.Client.CoreV1().Pods(namespace).List(ctx, options)
		if err != nil {
			return nil, false, err
		}
		for _, pod := range page.Items {
			informant := c.inPod(pod, strconv.Itoa(xds.TapPort), grpc.WithTransportCredentials(insecure.NewCredentials()))
			informant.scope = pod.Namespace
			found = append(found, informant)
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return found, false, nil
		}
	}
	return found, true, nil
}

func (c Cluster) inPod(pod corev1.Pod, port string, options ...grpc.DialOption) Informant {
	return Informant{name: "the pod " + pod.Namespace + "/" + pod.Name, options: options, address: func(ctx context.Context) (string, error) {
		transport, upgrader, err := spdy.RoundTripperFor(c.Config)
		if err != nil {
			return "", err
		}
		path := c.Client.CoreV1().RESTClient().Post().Resource("pods").Namespace(pod.Namespace).Name(pod.Name).SubResource("portforward").URL()
		ready, failed := make(chan struct{}), make(chan error, 1)
		dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, path)
		forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{":" + port}, ctx.Done(), ready, io.Discard, io.Discard)
		if err != nil {
			return "", err
		}
		go func() { failed <- forwarder.ForwardPorts() }()
		select {
		case <-ready:
		case err := <-failed:
			return "", err
		case <-ctx.Done():
			return "", ctx.Err()
		}
		ports, err := forwarder.GetPorts()
		if err != nil {
			return "", err
		}
		return fmt.Sprint("127.0.0.1:", ports[0].Local), nil
	}}
}
