package api

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/pki"
)

// backendAddress is on the tests' own loopback. An EndpointSlice cannot name 127.0.0.1.
const backendAddress = "198.51.100.1"

func addBackendAddress() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(backendAddress))})
}

// newBackend starts a server that the API can call: by its URL, or as the
// Service "backend" of the namespace, if one is given. The cluster's CA vouches for it.
func newBackend(t *testing.T, ns string, handler http.Handler) *httptest.Server {
	t.Helper()
	server := &httptest.Server{
		Listener: must(net.Listen("tcp", backendAddress+":0"))(t),
		Config:   &http.Server{Handler: handler, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)},
		TLS: &tls.Config{ClientAuth: tls.RequestClientCert, Certificates: []tls.Certificate{
			must(shared.config.CA.Issue(pki.Subject{DNS: []string{"backend." + ns + ".svc"}, IPs: []netip.Addr{netip.MustParseAddr(backendAddress)}}))(t),
		}},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	if ns == "" {
		return server
	}
	must(shared.admin.CoreV1().Services(ns).Create(t.Context(), &corev1.Service{
		ObjectMeta: named("backend"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "other", Port: 80}, {Name: "tls", Port: 443}}},
	}, metav1.CreateOptions{}))(t)
	must(shared.admin.DiscoveryV1().EndpointSlices(ns).Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "backend", Labels: map[string]string{discoveryv1.LabelServiceName: "backend"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("other"), Port: new(int32(1))}, {Name: new("tls"), Port: new(int32(server.Listener.Addr().(*net.TCPAddr).Port))}},
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{backendAddress}},
			{Addresses: []string{"198.51.100.2"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
		},
	}, metav1.CreateOptions{}))(t)
	return server
}

// answering returns a handler of JSON reviews, which answer changes in place.
func answering[T any](answer func(review *T)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var review T
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer(&review)
		reply(w, review)
	}
}

func reply[T any](w http.ResponseWriter, content T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(content) // The caller notices.
}

// create makes the objects of a manifest, in which $NS is the namespace and $CA
// the cluster's certificate, and deletes them when the test ends.
func create(t *testing.T, ns, manifest string) {
	t.Helper()
	mapper := restmapper.NewDiscoveryRESTMapper(must(restmapper.GetAPIGroupResources(shared.admin.Discovery()))(t))
	manifest = strings.NewReplacer("$NS", ns, "$CA", string(must(json.Marshal(shared.config.CA.CertPEM()))(t))).Replace(manifest)
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		obj := &unstructured.Unstructured{}
		succeed(t, yaml.Unmarshal([]byte(document), obj))
		mapping := must(mapper.RESTMapping(obj.GroupVersionKind().GroupKind(), obj.GroupVersionKind().Version))(t)
		client := dynamic.NewForConfigOrDie(shared.adminConfig()).Resource(mapping.Resource).Namespace(obj.GetNamespace())
		must(client.Create(t.Context(), obj, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}))(t)
		t.Cleanup(func() { _ = client.Delete(context.Background(), obj.GetName(), metav1.DeleteOptions{}) }) // The test may have.
	}
}

// holds is a condition for eventually.
func holds(ok bool, otherwise string) error {
	if !ok {
		return errors.New(otherwise)
	}
	return nil
}
