package install

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire"
)

func v1(group, kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}
}

const rbacGroup, admissionGroup = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"

// removable lists the kinds that installing makes, but for namespaces and CRDs.
var removable = []schema.GroupVersionKind{
	v1(admissionGroup, "MutatingWebhookConfiguration"), v1(admissionGroup, "ValidatingWebhookConfiguration"),
	v1("apps", "DaemonSet"), v1("apps", "Deployment"), v1("", "Service"), v1("", "ConfigMap"), v1("", "ServiceAccount"),
	v1(rbacGroup, "ClusterRoleBinding"), v1(rbacGroup, "ClusterRole"), v1(rbacGroup, "RoleBinding"), v1(rbacGroup, "Role"),
	v1("coordination.k8s.io", "Lease"), v1("networking.k8s.io", "IngressClass"), v1("gateway.networking.k8s.io", "GatewayClass"),
}

// PlanUninstall changes nothing. Without purge, the plan spares the user's
// objects, the gateways that were deployed for them, and the root that those trust.
func (c *Cluster) PlanUninstall(ctx context.Context, purge bool) (*Plan, error) {
	doomed, err := c.find(ctx, layout.PartLabel, removable...)
	if err == nil && purge && !c.BuiltIn {
		doomed, err = c.addPurged(ctx, doomed)
	}
	plan := &Plan{cluster: c}
	plan.remove(doomed)
	return plan, err
}

func (c *Cluster) addPurged(ctx context.Context, doomed []object) ([]object, error) {
	definitions, err := c.find(ctx, layout.PartLabel, v1("apiextensions.k8s.io", definitionKind))
	if doomed = append(doomed, definitions...); err != nil || len(doomed) == 0 { // Then the rest is another mesh's.
		return nil, err
	}
	gateways, err := c.find(ctx, waypoint.ManagedLabel, v1("apps", "Deployment"), v1("", "Service"), v1("", "ServiceAccount"))
	if err != nil {
		return nil, err
	}
	root := &unstructured.Unstructured{}
	root.SetGroupVersionKind(v1("", "Secret"))
	root.SetNamespace(wire.RootNamespace)
	root.SetName(reach.RootSecret)
	if root, err = c.live(ctx, root); root != nil && root.GetLabels()[layout.PartLabel] != "" {
		doomed = append(doomed, root)
	}
	return append(doomed, gateways...), err
}

func (c *Cluster) find(ctx context.Context, selector string, kinds ...schema.GroupVersionKind) (found []object, _ error) {
	for _, kind := range kinds {
		list, err := c.resource(kind, metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if apierrors.IsNotFound(err) { // Its CRD has gone.
			continue
		} else if err != nil {
			return nil, fmt.Errorf("list the objects of the kind %s: %w", kind.Kind, err)
		}
		for i := range list.Items {
			found = append(found, &list.Items[i])
		}
	}
	return found, nil
}

// turn orders deletions. Pods leave the mesh while their proxy is there, and
// the agents and the control plane keep their rights until they have ended.
func turn(o object) int {
	switch kind := o.GetKind(); {
	case o.GroupVersionKind().Group == admissionGroup:
		return 0
	case kind == "DaemonSet" && o.GetName() == layout.Agent:
		return 1
	case kind == "DaemonSet" || kind == "Deployment" && o.GetLabels()[waypoint.ManagedLabel] == "":
		return 2
	case kind == definitionKind:
		return 4
	}
	return 3
}

func (p *Plan) remove(doomed []object) {
	stages := make([][]step, 5)
	for _, o := range doomed {
		stages[turn(o)] = append(stages[turn(o)], step{remove, o, consequence(o)})
	}
	p.stages = slices.Concat(p.stages, stages)
}

func consequence(o object) string {
	if o.GetKind() == definitionKind {
		return "and all objects of its kind"
	} else if o.GetKind() != "DaemonSet" || o.GetName() != layout.Agent {
		return ""
	}
	text := "all pods leave the ambient mesh, and its policies no longer guard them"
	if away, _, _ := unstructured.NestedInt64(o.Object, "status", "numberUnavailable"); away > 0 {
		text += fmt.Sprintf("\n    warning: on %d of its nodes no agent is ready to remove the CNI plugin, which would then keep new pods from starting."+
			" If the mesh ever worked on them, mend it with `proa mesh install` first", away)
	}
	return text
}
