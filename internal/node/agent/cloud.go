package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// uninitializedTaint keeps pods off a node until the cloud controller manager has described it.
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	// providedIPAnnotation has the manager list first the addresses that the node really uses.
	providedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
)

// CloudUsage describes --cloud-provider.
const CloudUsage = "`external` leaves nodes' addresses and zones, and LoadBalancer Services, to a cloud controller manager"

// ParseCloudProvider reads the value of --cloud-provider.
func ParseCloudProvider(value string) (external bool, err error) {
	if value != "external" && value != "" {
		return false, fmt.Errorf("proa has no built-in provider %q; give external, and run the provider's cloud controller manager", value)
	}
	return value == "external", nil
}

func (o *Options) cloudFlags(flags *pflag.FlagSet) {
	flags.Func("cloud-provider", CloudUsage, func(value string) (err error) {
		o.ExternalCloud, err = ParseCloudProvider(value)
		return err
	})
	flags.StringVar(&o.ProviderID, "provider-id", "", "the machine's `ID` in its cloud, for a manager that cannot find it by the node's name")
}

// FirstTaints are those that the node has when it first registers.
func (o *Options) FirstTaints() []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range o.Taints {
		if !o.ExternalCloud || taint.Key != uninitializedTaint {
			taints = append(taints, taint)
		}
	}
	if o.ExternalCloud {
		taints = append(taints, corev1.Taint{Key: uninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	}
	return taints
}

// addresses are the node's own until a cloud controller manager has set others.
func (a *Agent) addresses(stored *corev1.Node) (addresses []corev1.NodeAddress) {
	if a.cfg.ExternalCloud && len(stored.Status.Addresses) > 0 {
		return stored.Status.Addresses
	}
	for _, ip := range a.ips {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	return append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: a.cfg.NodeName})
}

// cloudAnnotations are for the manager to read.
func (a *Agent) cloudAnnotations() map[string]string {
	if !a.cfg.ExternalCloud {
		return nil
	}
	return map[string]string{providedIPAnnotation: strings.Join(a.ips, ",")}
}

// introduce gives a Node that exists what a new one would be created with.
func (a *Agent) introduce(ctx context.Context, want *corev1.Node) error {
	if len(want.Annotations) == 0 && want.Spec.ProviderID == "" {
		return nil
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     corev1.NodeSpec   `json:"spec"`
	}
	patch.Metadata.Annotations, patch.Spec.ProviderID = want.Annotations, want.Spec.ProviderID
	text, err := json.Marshal(patch)
	if err == nil {
		_, err = a.client.CoreV1().Nodes().Patch(ctx, want.Name, types.MergePatchType, text, metav1.PatchOptions{})
	}
	return err
}
