package kinds

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/join"
)

func nodes() row {
	known := func(name string, value func(corev1.NodeSystemInfo) string) column[*corev1.Node] {
		return text(name, func(n *corev1.Node) string { return cmp.Or(value(n.Status.NodeInfo), unknown) }).wide()
	}
	return kind[*corev1.Node]{
		Plural: "nodes", Short: []string{"no"}, ClusterScoped: true, Status: true, StatusOnCreate: true,
		Default:        defaultNode,
		Claims:         nodeClaims,
		Validate:       validateNode,
		ValidateCreate: validateNodeStatus,
		ValidateUpdate: validateNodeUpdate,
		ValidateStatus: func(f check.Field, n, _ *corev1.Node) { validateNodeStatus(f, n) },
		Fields: func(n *corev1.Node) fields.Set {
			return fields.Set{"spec.unschedulable": strconv.FormatBool(n.Spec.Unschedulable)}
		},
		Extend: func(r *Registry, res *resource) {
			r.serveBelow(res, "proxy", proxyEndpoint{r, &corev1.NodeProxyOptions{}, findNode})
		},
		Columns: []column[*corev1.Node]{
			nameColumn[*corev1.Node](), text("Status", nodeState), text("Roles", nodeRoles), ageColumn[*corev1.Node](),
			text("Version", func(n *corev1.Node) string { return n.Status.NodeInfo.KubeletVersion }),
			text("Internal-IP", func(n *corev1.Node) string { return orNone(nodeAddress(n, corev1.NodeInternalIP)) }).wide(),
			text("External-IP", func(n *corev1.Node) string { return orNone(nodeAddress(n, corev1.NodeExternalIP)) }).wide(),
			known("OS-Image", func(i corev1.NodeSystemInfo) string { return i.OSImage }),
			known("Kernel-Version", func(i corev1.NodeSystemInfo) string { return i.KernelVersion }),
			known("Container-Runtime", func(i corev1.NodeSystemInfo) string { return i.ContainerRuntimeVersion }),
		},
	}
}

// nodeClaims keeps two servers from giving one range to two nodes that join at once.
func nodeClaims(n *corev1.Node) (claims []string) {
	for _, cidr := range n.Spec.PodCIDRs {
		if n.Annotations[join.KeyAnnotation] != "" {
			claims = append(claims, "podcidr/"+cidr)
		}
	}
	return claims
}

func defaultNode(n *corev1.Node) {
	if n.Status.Allocatable == nil {
		n.Status.Allocatable = n.Status.Capacity.DeepCopy()
	}
	n.Spec.PodCIDR, n.Spec.PodCIDRs = agree(n.Spec.PodCIDR, n.Spec.PodCIDRs)
}

// agree reconciles a field with the list that later took its place, and whose
// first item it is. The field wins, as an old client knows no other.
func agree(first string, list []string) (string, []string) {
	switch {
	case first == "" && len(list) > 0:
		return list[0], list
	case first != "" && (len(list) == 0 || list[0] != first):
		return first, []string{first}
	}
	return first, list
}

func validateNode(f check.Field, n *corev1.Node) {
	taints := check.Seen[string]{}
	for i, taint := range n.Spec.Taints {
		at := f.At("metadata", "taints").Index(i)
		at.At("key").Is(taint.Key, check.QualifiedName)
		at.At("value").Is(taint.Value, check.LabelValue)
		check.OneOf(at.At("effect"), taint.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
		taints.Once(at, taint.Key+":"+string(taint.Effect))
	}
	for i, cidr := range n.Spec.PodCIDRs {
		f.At("spec", "podCIDRs").Index(i).CIDR(cidr)
	}
}

func validateNodeUpdate(f check.Field, n, old *corev1.Node) {
	if len(old.Spec.PodCIDRs) > 0 && !slices.Equal(n.Spec.PodCIDRs, old.Spec.PodCIDRs) {
		f.At("spec", "podCIDRs").Forbidden(`node updates may not change podCIDR except from "" to valid`)
	}
	if old.Spec.ProviderID != "" && n.Spec.ProviderID != old.Spec.ProviderID {
		f.At("spec", "providerID").Forbidden(`node updates may not change providerID except from "" to valid`)
	}
}

func validateNodeStatus(f check.Field, n *corev1.Node) {
	for side, list := range map[string]corev1.ResourceList{"capacity": n.Status.Capacity, "allocatable": n.Status.Allocatable} {
		for name, quantity := range list {
			if quantity.Sign() < 0 {
				f.At("status", side, string(name)).Invalid(quantity.String(), "must be greater than or equal to 0")
			}
		}
	}
	addresses := check.Seen[corev1.NodeAddress]{}
	for i, address := range n.Status.Addresses {
		addresses.Once(f.At("status", "addresses").Index(i), address)
	}
}

func nodeState(n *corev1.Node) string {
	state := "Unknown"
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady {
			state = "NotReady"
			if c.Status == corev1.ConditionTrue {
				state = "Ready"
			}
		}
	}
	if n.Spec.Unschedulable {
		state += ",SchedulingDisabled"
	}
	return state
}

func nodeRoles(n *corev1.Node) string {
	var roles []string
	for key, value := range n.Labels {
		if role, ok := strings.CutPrefix(key, "node-role.kubernetes.io/"); ok {
			roles = append(roles, role)
		} else if key == "kubernetes.io/role" && value != "" {
			roles = append(roles, value)
		}
	}
	slices.Sort(roles)
	return orNone(strings.Join(slices.Compact(roles), ","))
}

func nodeAddress(n *corev1.Node, want corev1.NodeAddressType) string {
	for _, address := range n.Status.Addresses {
		if address.Type == want {
			return address.Address
		}
	}
	return ""
}
