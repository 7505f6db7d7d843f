package apiservice

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/upkeep"
	"cluster.local/proa/internal/semantic"
)

// Load routes by the stored APIServices, trusting what their statuses say until
// Run has checked.
func (a *Aggregator) Load(ctx context.Context, listing aggregated.ResourceManager) error {
	for _, group := range a.config.Groups {
		entry, err := discoveryEntry(group.Version, group.Resources)
		if err != nil {
			return err
		}
		listing.AddGroupVersion(group.Version.Group, entry)
	}
	list, err := a.client.List(ctx, metav1.ListOptions{})
	if err == nil {
		a.route(list.Items, listing.WithSource(aggregated.AggregatorSource))
	}
	return err
}

// Run keeps routes, discovery and statuses true to the APIServices until ctx ends.
func (a *Aggregator) Run(ctx context.Context, listing aggregated.ResourceManager) {
	listing = listing.WithSource(aggregated.AggregatorSource)
	services := a.config.Usage.Follow(Resource())
	stored := upkeep.Derive(services, func(ctx context.Context) (*registrationv1.APIServiceList, error) {
		return a.client.List(ctx, metav1.ListOptions{})
	})
	changes := a.config.Usage.Follow(append(backend.Sources(), Resource())...)
	upkeep.Run(ctx, changes.Changed(), a.log, func(ctx context.Context) (time.Duration, error) {
		list, err := stored.Get(ctx)
		if err != nil {
			return 0, err
		}
		current := a.route(list.Items, listing)
		var again time.Duration
		var probing sync.WaitGroup
		for _, r := range current {
			probing.Go(func() { r.check(ctx, listing) })
		}
		probing.Wait()
		var errs []error
		for i := range list.Items {
			service := &list.Items[i]
			if r := current[versionOf(service)]; r != nil {
				errs = append(errs, a.report(ctx, service, r.probed.condition))
				if due := max(time.Until(r.probed.due), time.Millisecond); again == 0 || due < again {
					again = due
				}
			} else if service.Spec.Service == nil {
				errs = append(errs, a.report(ctx, service, helper.NewLocalAvailableAPIServiceCondition()))
			}
		}
		return again, errors.Join(errs...)
	})
}

func versionOf(service *registrationv1.APIService) schema.GroupVersion {
	return schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
}

// route replaces the table of extension servers, keeping those that are unchanged.
func (a *Aggregator) route(services []registrationv1.APIService, listing aggregated.ResourceManager) remotes {
	previous, current := *a.remotes.Load(), remotes{}
	for i := range services {
		service := &services[i]
		version := versionOf(service)
		// The core group and this kind stay local, so that a mistake can be undone.
		if service.Spec.Service == nil || version.Group == "" || version.Group == registrationv1.GroupName {
			continue
		}
		if old := previous[version]; old != nil && semantic.Equal(old.spec, service.Spec) {
			current[version] = old
			continue
		}
		current[version] = a.newRemote(service.Spec)
		current[version].available.Store(helper.IsAPIServiceConditionTrue(service, registrationv1.Available))
		current[version].announce(listing, apidiscoveryv2.APIVersionDiscovery{Version: version.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessStale})
	}
	a.remotes.Store(&current)
	for version, old := range previous {
		if current[version] != old {
			old.transport.CloseIdleConnections()
		}
		if current[version] == nil {
			listing.RemoveGroupVersion(metav1.GroupVersion(version))
		}
	}
	return current
}

// report writes the Available condition if it has changed.
func (a *Aggregator) report(ctx context.Context, service *registrationv1.APIService, want registrationv1.APIServiceCondition) error {
	have := helper.GetAPIServiceConditionByType(service, registrationv1.Available)
	if have != nil && have.Status == want.Status && have.Reason == want.Reason && have.Message == want.Message {
		return nil
	}
	updated := service.DeepCopy()
	helper.SetAPIServiceCondition(updated, want)
	_, err := a.client.UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return err
}

// Registration returns the pass that gives each group version of the CRDs a
// Local entry, unless it has another, and removes the entries that are left over.
func (a *Aggregator) Registration(custom func() []schema.GroupVersion) upkeep.Pass {
	return func(ctx context.Context) (time.Duration, error) {
		list, err := a.client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return 0, err
		}
		var errs []error
		wanted, registered := custom(), map[schema.GroupVersion]bool{}
		for _, service := range list.Items {
			registered[versionOf(&service)] = true
			if service.Labels[managedLabel] == allTheTime && !slices.Contains(wanted, versionOf(&service)) {
				errs = append(errs, a.client.Delete(ctx, service.Name, *metav1.NewRVDeletionPrecondition(service.ResourceVersion)))
			}
		}
		for _, version := range wanted {
			if !registered[version] {
				registered[version] = true
				_, err := a.client.Create(ctx, local(version, customGroupPriority, allTheTime), metav1.CreateOptions{})
				errs = append(errs, err)
			}
		}
		return 0, errors.Join(errs...)
	}
}
