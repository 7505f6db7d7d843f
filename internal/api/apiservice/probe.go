package apiservice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"cluster.local/proa/internal/api/backend"
)

// A server that answers is asked again after the longest pause. One that does
// not is asked after the shortest, and then less and less often.
const shortestPause, longestPause = 250 * time.Millisecond, 30 * time.Second

// A probe is the last attempt to read an extension server's discovery.
type probe struct {
	addresses []string
	condition registrationv1.APIServiceCondition
	pause     time.Duration
	due       time.Time
}

// check probes the server if that is due, or if its addresses have changed.
func (r *remote) check(ctx context.Context, listing aggregated.ResourceManager) {
	addresses, err := r.backends.Addresses(ctx, r.target)
	moved := !slices.Equal(addresses, r.probed.addresses)
	if err == nil && !moved && time.Now().Before(r.probed.due) {
		return
	}
	entry, pause := apidiscoveryv2.APIVersionDiscovery{}, longestPause
	if err == nil {
		if entry, err = r.discover(ctx, addresses); err != nil && (moved || r.available.Load()) {
			pause = shortestPause
		} else if err != nil {
			pause = min(max(2*r.probed.pause, shortestPause), longestPause)
		}
	}
	if err != nil {
		entry = apidiscoveryv2.APIVersionDiscovery{Version: r.version.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessStale}
	}
	r.probed = probe{addresses, availability(err), pause, time.Now().Add(pause)}
	r.available.Store(err == nil)
	r.announce(listing, entry)
}

// discover returns the answer of the first server that has one.
func (r *remote) discover(ctx context.Context, addresses []string) (entry apidiscoveryv2.APIVersionDiscovery, err error) {
	const tried = 3
	for _, address := range addresses[:min(len(addresses), tried)] {
		var document []byte
		if document, err = r.fetch(ctx, address, "/apis/"+r.version.String()); err != nil {
			continue
		}
		var list metav1.APIResourceList
		if err := json.Unmarshal(document, &list); err != nil {
			return entry, fmt.Errorf("read the discovery of %s: %w", r.version, err)
		}
		return discoveryEntry(r.version, list.APIResources)
	}
	return entry, err
}

func discoveryEntry(version schema.GroupVersion, resources []metav1.APIResource) (apidiscoveryv2.APIVersionDiscovery, error) {
	converted, err := endpoints.ConvertGroupVersionIntoToDiscovery(resources)
	return apidiscoveryv2.APIVersionDiscovery{Version: version.Version, Resources: converted, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}, err
}

func (r *remote) announce(listing aggregated.ResourceManager, entry apidiscoveryv2.APIVersionDiscovery) {
	listing.AddGroupVersion(r.version.Group, entry)
	listing.SetGroupVersionPriority(metav1.GroupVersion(r.version), int(r.spec.GroupPriorityMinimum), int(r.spec.VersionPriority))
}

func availability(failure error) registrationv1.APIServiceCondition {
	condition := registrationv1.APIServiceCondition{
		Type: registrationv1.Available, Status: registrationv1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "Passed", Message: "all checks passed",
	}
	switch {
	case failure == nil:
		return condition
	case apierrors.IsNotFound(failure):
		condition.Reason = "ServiceNotFound"
	case errors.Is(failure, backend.ErrNoPort):
		condition.Reason = "ServicePortError"
	case errors.Is(failure, backend.ErrNoEndpoints):
		condition.Reason = "MissingEndpoints"
	default:
		condition.Reason = "FailedDiscoveryCheck"
	}
	condition.Status, condition.Message = registrationv1.ConditionFalse, failure.Error()
	return condition
}
