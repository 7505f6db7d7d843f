package admit

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/semantic"
)

// claimStatus splits the right to write a resource claim's status: allocating is
// one right, and reporting on each driver's devices is another.
type claimStatus struct{ policy *rbac.Authorizer }

func (c claimStatus) check(ctx context.Context, a admission.Attributes) error {
	claim, _ := a.GetObject().(*resourcev1.ResourceClaim)
	old, _ := a.GetOldObject().(*resourcev1.ResourceClaim)
	if claim == nil || old == nil || a.GetSubresource() != "status" {
		return nil
	}
	verb := "update"
	if info, ok := request.RequestInfoFrom(ctx); ok {
		verb = info.Verb
	}
	may := func(verb, namespace, subresource, name string) bool {
		decision, _, _ := c.policy.Authorize(ctx, authorizer.AttributesRecord{
			User: a.GetUserInfo(), Verb: verb, ResourceRequest: true, APIGroup: resourcev1.GroupName, APIVersion: "v1",
			Namespace: namespace, Resource: "resourceclaims", Subresource: subresource, Name: name,
		})
		return decision == authorizer.DecisionAllow
	}
	bound := !semantic.Equal(claim.Status.Allocation, old.Status.Allocation) || !semantic.Equal(claim.Status.ReservedFor, old.Status.ReservedFor)
	if bound && !may(verb, "", resourcev1.SubresourceBinding, "") {
		return admission.NewForbidden(a, fmt.Errorf("changing status.allocation or status.reservedFor needs the verb %q on resourceclaims/binding, in all namespaces", verb))
	}
	if claim.Status.Allocation == nil { // validation then allows no devices
		return nil
	}
	anywhere, here := resourcev1.VerbPrefixArbitraryNode+verb, resourcev1.VerbPrefixAssociatedNode+verb
	local := onlyOn(claim.Status.Allocation, a.GetUserInfo().GetExtra()[serviceaccount.NodeNameKey])
	for _, d := range slices.Concat(claim.Status.Devices, old.Status.Devices) {
		if semantic.Equal(reportsOf(claim, d.Driver), reportsOf(old, d.Driver)) {
			continue
		}
		if allowed := local && may(here, claim.Namespace, resourcev1.SubresourceDriver, d.Driver) || may(anywhere, claim.Namespace, resourcev1.SubresourceDriver, d.Driver); !allowed {
			return admission.NewForbidden(a, fmt.Errorf("changing status.devices of %s needs the verb %q on resourceclaims/driver, or %q for a pod on the claim's node", d.Driver, anywhere, here))
		}
	}
	return nil
}

func reportsOf(claim *resourcev1.ResourceClaim, driver string) []resourcev1.AllocatedDeviceStatus {
	return slices.DeleteFunc(slices.Clone(claim.Status.Devices), func(d resourcev1.AllocatedDeviceStatus) bool { return d.Driver != driver })
}

// onlyOn tells whether an allocation names just the node that a token names.
func onlyOn(allocation *resourcev1.AllocationResult, node []string) bool {
	selector := allocation.NodeSelector
	return len(node) == 1 && selector != nil && len(selector.NodeSelectorTerms) == 1 &&
		slices.ContainsFunc(selector.NodeSelectorTerms[0].MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == corev1.NodeSelectorOpIn && slices.Equal(r.Values, node)
		})
}
