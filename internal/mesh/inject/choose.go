package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// RevisionLabel names the control plane that injects a namespace or a pod.
const RevisionLabel = "istio.io/rev"

const (
	namespaceLabel  = "istio-injection"
	injectLabel     = sidecarPrefix + "inject"
	tlsModeLabel    = "security.istio.io/tlsMode"
	defaultRevision = "default"
)

var systemNamespaces = []string{"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}

type requirements = []metav1.LabelSelectorRequirement

// An invitation is one way for labels to bring a pod before the injector. No two overlap.
type invitation struct {
	name           string
	namespace, pod requirements
}

func invitations(revisions []string, byDefault bool) []invitation {
	is := func(key string, operator metav1.LabelSelectorOperator, values ...string) metav1.LabelSelectorRequirement {
		return metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: values}
	}
	const in, notIn, absent = metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpDoesNotExist
	ours, willing := is(RevisionLabel, in, revisions...), is(injectLabel, notIn, "false")
	silent := requirements{is(namespaceLabel, absent), is(RevisionLabel, absent)}
	all := []invitation{
		{"rev.namespace.", requirements{ours, is(namespaceLabel, absent)}, requirements{willing}},
		{"rev.object.", silent, requirements{willing, ours}},
	}
	if !slices.Contains(revisions, defaultRevision) {
		return all
	}
	all = append(all,
		invitation{"namespace.", requirements{is(namespaceLabel, in, "enabled")}, requirements{willing}},
		invitation{"object.", silent, requirements{is(injectLabel, in, "true"), is(RevisionLabel, absent)}})
	if byDefault {
		// The control plane's own pods must be able to start while it is away.
		ordinary := append(slices.Clone(silent), is(corev1.LabelMetadataName, notIn, append(slices.Clone(systemNamespaces), "istio-system")...))
		all = append(all, invitation{"auto.", ordinary, requirements{is(injectLabel, absent), is(RevisionLabel, absent)}})
	}
	return all
}

func meets(all requirements, set labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: all})
	return err == nil && selector.Matches(set)
}

// revisions returns the names that the injector answers to. It is the only one of
// its cluster, so default is always among them.
func (c *Config) revisions(own string) []string {
	names := append([]string{defaultRevision, cmp.Or(own, defaultRevision), cmp.Or(c.values.Revision, defaultRevision)}, c.values.RevisionTags...)
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Choose decides, by the labels of a pod and its namespace, whether it gets a
// sidecar. The warning is for a pod that seems to ask for one and does not.
func (c *Config) Choose(pod *corev1.Pod, namespace *corev1.Namespace) (chosen bool, warning string) {
	byDefault := c.values.SidecarInjectorWebhook.EnableNamespacesByDefault
	revision := cmp.Or(namespace.Labels[RevisionLabel], pod.Labels[RevisionLabel])
	if !byDefault && revision+namespace.Labels[namespaceLabel]+pod.Labels[injectLabel]+pod.Annotations[injectLabel] == "" {
		return false, ""
	}
	revisions := c.revisions("")
	switch {
	case slices.ContainsFunc(invitations(revisions, byDefault), func(i invitation) bool { return meets(i.namespace, namespace.Labels) && meets(i.pod, pod.Labels) }):
		return c.Wants(pod, namespace.Name)
	case pod.Labels[injectLabel] == "false" || Has(pod) || IsGateway(pod):
	case namespace.Labels[namespaceLabel] != "":
		if pod.Labels[injectLabel] == "true" {
			return false, fmt.Sprintf("the pod gets no sidecar: its namespace has %s=%s", namespaceLabel, namespace.Labels[namespaceLabel])
		}
	case revision != "":
		return false, fmt.Sprintf("the pod gets no sidecar: it asks for the revision %q, and the mesh has %s", revision, strings.Join(revisions, ", "))
	case affirms(cmp.Or(pod.Labels[injectLabel], pod.Annotations[injectLabel])):
		return false, fmt.Sprintf(`the pod gets no sidecar: where the namespace has no label, only the label %s="true" asks for one`, injectLabel)
	}
	return false, ""
}

func affirms(word string) bool {
	return slices.Contains([]string{"true", "yes", "y", "on"}, strings.ToLower(word))
}

// Wants is Choose for a pod that has been brought before the injector.
func (c *Config) Wants(pod *corev1.Pod, namespace string) (chosen bool, warning string) {
	matches := func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) }
	switch word := cmp.Or(pod.Labels[injectLabel], pod.Annotations[injectLabel]); {
	case word != "" && !affirms(word):
		if !slices.Contains([]string{"false", "no", "n", "off"}, strings.ToLower(word)) {
			warning = fmt.Sprintf("the pod gets no sidecar: %s is %q, and not true", injectLabel, word)
		}
		return false, warning
	case word == "" && (slices.ContainsFunc(c.never, matches) || c.disabled && !slices.ContainsFunc(c.always, matches)):
		return false, ""
	case pod.Annotations[corev1.MirrorPodAnnotationKey] != "":
		return false, ""
	case pod.Spec.HostNetwork:
		return false, "the pod gets no sidecar: it is on the host's network"
	case slices.Contains(systemNamespaces, namespace):
		return false, "the pod gets no sidecar: it is in " + namespace
	}
	return true, ""
}
