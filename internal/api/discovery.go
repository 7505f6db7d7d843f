package api

import (
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	genericserver "k8s.io/apiserver/pkg/server"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// builtInPriority ranks the built-in groups above those of CRDs, so that a short
// or plural name which both use means the built-in kind.
const builtInPriority = 18000

// announce lists a built-in group version in both forms of discovery.
func announce(server *genericserver.GenericAPIServer, all []schema.GroupVersion, gv schema.GroupVersion, resources []apidiscoveryv2.APIResourceDiscovery) {
	entry := apidiscoveryv2.APIVersionDiscovery{Version: gv.Version, Resources: resources, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
	if gv.Group == "" {
		server.AggregatedLegacyDiscoveryGroupManager.AddGroupVersion(gv.Group, entry)
		return
	}
	server.AggregatedDiscoveryGroupManager.AddGroupVersion(gv.Group, entry)
	server.AggregatedDiscoveryGroupManager.SetGroupVersionPriority(metav1.GroupVersion(gv), builtInPriority-slices.Index(all, gv), 1)
	var versions []string
	for _, sibling := range all {
		if sibling.Group == gv.Group {
			versions = append(versions, sibling.Version)
		}
	}
	if versions[0] == gv.Version {
		server.Handler.GoRestfulContainer.Add(discovery.NewAPIGroupHandler(server.Serializer, apiGroup(gv.Group, versions)).WebService())
	}
}

// builtInVersions returns the built-in group versions, by rank.
func (a *assembly) builtInVersions() (versions []schema.GroupVersion) {
	for _, group := range a.registry.Groups {
		versions = append(versions, group.Version)
	}
	return append(versions, registrationv1.SchemeGroupVersion, apiextensionsv1.SchemeGroupVersion)
}

// namedGroups returns every group that is served now, but the core one.
func (a *assembly) namedGroups() *metav1.APIGroupList {
	all := slices.Concat(a.builtInVersions(), customVersions(currentCRDs(a.routes)()), a.aggregator.Versions())
	return groupList(slices.DeleteFunc(all, func(gv schema.GroupVersion) bool { return gv.Group == "" }))
}

// withAggregatedGroups answers /apis/GROUP for the groups of which the aggregator
// serves a version.
func (a *assembly) withAggregatedGroups(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		name, _ := strings.CutPrefix(strings.TrimSuffix(req.URL.Path, "/"), "/apis/")
		if !strings.Contains(name, "/") && slices.ContainsFunc(a.aggregator.Versions(), func(gv schema.GroupVersion) bool { return gv.Group == name }) {
			for _, group := range a.namedGroups().Groups {
				if group.Name == name {
					discovery.NewAPIGroupHandler(a.registry.Codecs, group).ServeHTTP(w, req)
					return
				}
			}
		}
		next.ServeHTTP(w, req)
	}
}

// installDiscoveryRoots serves /api and /apis.
func (a *assembly) installDiscoveryRoots(addresses discovery.Addresses) {
	server := a.routes.GenericAPIServer
	server.AggregatedDiscoveryGroupManager.SetGroupVersionPriority(metav1.GroupVersion(apiextensionsv1.SchemeGroupVersion), builtInPriority-len(a.builtInVersions()), 1)
	groups := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		responsewriters.WriteObjectNegotiated(server.Serializer, negotiation.DefaultEndpointRestrictions, schema.GroupVersion{}, w, req, http.StatusOK, a.namedGroups(), false)
	})
	core := discovery.NewLegacyRootAPIHandler(addresses, server.Serializer, genericserver.DefaultLegacyAPIPrefix)

	container := server.Handler.GoRestfulContainer
	all, legacy := server.AggregatedDiscoveryGroupManager, server.AggregatedLegacyDiscoveryGroupManager
	container.Add(aggregated.WrapAggregatedDiscoveryToHandler(core, legacy, legacy).GenerateWebService("/api", metav1.APIVersions{}))
	container.Add(aggregated.WrapAggregatedDiscoveryToHandler(groups, all, all).GenerateWebService("/apis", metav1.APIGroupList{}))
}

func customVersions(crds []*apiextensionsv1.CustomResourceDefinition) (served []schema.GroupVersion) {
	for _, crd := range crds {
		for _, v := range crd.Spec.Versions {
			if v.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				served = append(served, schema.GroupVersion{Group: crd.Spec.Group, Version: v.Name})
			}
		}
	}
	return served
}

// groupList gathers versions into groups, in the order of their first mention.
func groupList(served []schema.GroupVersion) *metav1.APIGroupList {
	var order []string
	versions := map[string][]string{}
	for _, gv := range served {
		if versions[gv.Group] == nil {
			order = append(order, gv.Group)
		}
		versions[gv.Group] = append(versions[gv.Group], gv.Version)
	}
	list := &metav1.APIGroupList{}
	for _, name := range order {
		list.Groups = append(list.Groups, apiGroup(name, versions[name]))
	}
	return list
}

// apiGroup describes a group, preferring its newest and most stable version.
func apiGroup(name string, versions []string) metav1.APIGroup {
	slices.SortFunc(versions, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
	group := metav1.APIGroup{Name: name}
	for _, v := range slices.Compact(versions) {
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + v, Version: v})
	}
	group.PreferredVersion = group.Versions[0]
	return group
}
