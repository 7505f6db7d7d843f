package api

import (
	"context"
	"errors"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/semantic"
)

// Store returns the store, for its roster of servers. Call it once the server is Ready.
func (s *Server) Store() *store.Store { return s.store }

// Revisions returns a function whose answer grows with each write that any server
// acknowledges to one of the resources. Call the function once the server is Ready.
func (s *Server) Revisions(resources ...schema.GroupResource) func(context.Context) (uint64, error) {
	changes := s.usage.Follow(resources...)
	return func(ctx context.Context) (uint64, error) {
		err := s.store.CatchUp(ctx)
		return changes.Revision(), err
	}
}

// NewInformers returns informers like those of Informers, for a caller who will stop them.
func (s *Server) NewInformers() informers.SharedInformerFactory { return newInformers(s.ownConfig()) }

// caughtUp holds a request back until all that this process keeps about objects
// shows the writes that any server had acknowledged when it came.
func (a *assembly) caughtUp(next http.Handler) http.Handler {
	if !a.objects.Shared() {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api") {
			if err := a.objects.CatchUp(r.Context()); err != nil {
				responsewriters.ErrorNegotiated(apierrors.NewServiceUnavailable(err.Error()), a.registry.Codecs, schema.GroupVersion{Version: "v1"}, w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// PublishServers makes the `kubernetes` Service lead to the live servers. The
// others are listed as not ready, so that nodes know of them all the same.
func (s *Server) PublishServers(ctx context.Context, roster store.Roster) error {
	const name = "kubernetes"
	client := kubernetes.NewForConfigOrDie(s.ownConfig())
	slices, legacy := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault), client.CoreV1().Endpoints(metav1.NamespaceDefault)
	slice, sliceErr := slices.Get(ctx, name, metav1.GetOptions{})
	endpoints, endpointsErr := legacy.Get(ctx, name, metav1.GetOptions{})
	if err := errors.Join(sliceErr, endpointsErr); err != nil {
		return err
	}
	var listed []discoveryv1.Endpoint
	subset := corev1.EndpointSubset{Ports: []corev1.EndpointPort{{Name: "https", Port: int32(s.config.Advertise.Port()), Protocol: corev1.ProtocolTCP}}}
	for _, server := range roster {
		address := server.API.Addr().String()
		listed = append(listed, discoveryv1.Endpoint{Addresses: []string{address}, NodeName: &server.Name, Conditions: discoveryv1.EndpointConditions{Ready: &server.Live}})
		if server.Live {
			subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: address})
		}
	}
	if !semantic.Equal(slice.Endpoints, listed) {
		slice.Endpoints = listed
		_, sliceErr = slices.Update(ctx, slice, metav1.UpdateOptions{})
	}
	if subsets := []corev1.EndpointSubset{subset}; !semantic.Equal(endpoints.Subsets, subsets) {
		endpoints.Subsets = subsets
		_, endpointsErr = legacy.Update(ctx, endpoints, metav1.UpdateOptions{})
	}
	return errors.Join(sliceErr, endpointsErr)
}
