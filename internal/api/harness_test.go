package api

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/nstest"
	"cluster.local/proa/internal/pki"
)

const patience = 30 * time.Second

// shared is the server that all tests use, each in a namespace of its own.
var shared *testServer

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDir); dir != "" {
		fmt.Fprintln(os.Stderr, writeUntilKilled(dir))
		os.Exit(1)
	}
	nstest.Isolate()
	dir, err := os.MkdirTemp("", "proa-api-")
	if err == nil {
		err = addBackendAddress()
	}
	if err == nil {
		shared, err = startServer(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	defer shared.stop()
	m.Run()
}

type testServer struct {
	*Server
	admin kubernetes.Interface // over TLS, with a client certificate
	stop  func()
}

func startServer(dir string, adjust ...func(*Config)) (*testServer, error) {
	ca, err := pki.LoadOrCreateAuthority(dir, "ca")
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	config := Config{
		DataDir: dir, Listener: listener, CA: ca,
		Advertise:    netip.MustParseAddrPort("192.0.2.1:6443"),
		ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")},
		CRDs:         []*apiextensionsv1.CustomResourceDefinition{newCRD("seeded.example.com")},
		Warn: func(obj runtime.Object) []string {
			return strings.Fields(obj.(metav1.Object).GetAnnotations()["warn"])
		},
	}
	for _, change := range adjust {
		change(&config)
	}
	s := &testServer{Server: New(config, slog.New(slog.DiscardHandler))}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx) }()
	s.stop = func() {
		cancel()
		if err := <-ended; err != nil {
			panic(err)
		}
	}
	select {
	case <-s.Ready():
	case err := <-ended:
		cancel()
		return nil, fmt.Errorf("the server ended before it was ready: %w", err)
	}
	s.admin = kubernetes.NewForConfigOrDie(s.certified(ca, "admin", "system:masters"))
	return s, nil
}

// ownServer starts a server for one test.
func ownServer(t *testing.T, dir string, adjust ...func(*Config)) *testServer {
	t.Helper()
	s := must(startServer(dir, adjust...))(t)
	s.stop = sync.OnceFunc(s.stop)
	t.Cleanup(s.stop)
	return s
}

// anonymous returns the configuration of a network client without credentials.
func (s *testServer) anonymous() *rest.Config {
	return &rest.Config{
		Host: "https://" + s.config.Listener.Addr().String(), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.config.CA.CertPEM()},
	}
}

func (s *testServer) certified(ca *pki.Authority, name string, groups ...string) *rest.Config {
	config := s.anonymous()
	pair, err := ca.Issue(pki.Subject{Name: name, Groups: groups})
	if err == nil {
		config.CertData, config.KeyData, err = pki.EncodePEM(pair)
	}
	if err != nil {
		panic(err)
	}
	return config
}

func (s *testServer) adminConfig() *rest.Config {
	return s.certified(s.config.CA, "admin", "system:masters")
}

// must unwraps a result: must(call())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

// newNamespace makes a namespace with its default service account.
func newNamespace(t testing.TB) string {
	t.Helper()
	core := shared.admin.CoreV1()
	ns := must(core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{}))(t)
	must(core.ServiceAccounts(ns.Name).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: named("default")}, metav1.CreateOptions{}))(t)
	return ns.Name
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}}
}

// newCRD defines widgets in the given group.
func newCRD(group string) *apiextensionsv1.CustomResourceDefinition {
	type props = map[string]apiextensionsv1.JSONSchemaProps
	return &apiextensionsv1.CustomResourceDefinition{ObjectMeta: named("widgets." + group), Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: group, Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: "v1", Served: true, Storage: true,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: props{
				"spec": {Type: "object", Properties: props{"size": {Type: "integer", Maximum: new(10.0)}}},
			}}},
		}},
	}}
}

// eventually retries what depends on an informer having heard of a write.
func eventually(t testing.TB, attempt func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 2*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = attempt()
		return last == nil, nil
	})
	if err != nil {
		t.Fatal(last)
	}
}

func next(t testing.TB, w watch.Interface) watch.Event {
	t.Helper()
	select {
	case event, open := <-w.ResultChan():
		if !open {
			t.Fatal("the watch ended")
		}
		return event
	case <-time.After(patience):
		t.Fatal("no event came")
		return watch.Event{}
	}
}
