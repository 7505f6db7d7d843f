// Package nodeauth confines a node to its own pods and what they use.
//
// The Authorizer decides what a node may read. Writes are allowed broadly there,
// and narrowed by the Restriction, which sees the object. A node is a user named
// system:node:NAME in the group system:nodes.
package nodeauth

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/api/rbac"
)

const byPlace = "node and namespace"

func nodeName(who user.Info) (name string, isNode bool) {
	name, isNode = strings.CutPrefix(who.GetName(), "system:node:")
	return name, isNode && slices.Contains(who.GetGroups(), user.NodesGroup)
}

// An Authorizer allows what the role system:node does, less what concerns other nodes.
type Authorizer struct {
	client kubernetes.Interface
	rules  []rbacv1.PolicyRule
	pods   func() (cache.Indexer, error)
}

// NewAuthorizer returns an authorizer that, from the first request of a node
// until ctx ends, follows the pods.
func NewAuthorizer(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) *Authorizer {
	return &Authorizer{client: client, rules: rbac.NodeRules(), pods: sync.OnceValues(func() (cache.Indexer, error) {
		informer := factory.Core().V1().Pods().Informer()
		err := informer.AddIndexers(cache.Indexers{byPlace: func(obj any) ([]string, error) {
			pod := obj.(*corev1.Pod)
			return []string{pod.Namespace + "/" + pod.Spec.NodeName}, nil
		}})
		factory.Start(ctx.Done())
		return informer.GetIndexer(), err
	})}
}

// Authorize never denies, so that RBAC can grant a node more.
func (a *Authorizer) Authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	node, isNode := nodeName(request.GetUser())
	if !isNode || node == "" || !rbac.Allows(a.rules, request) {
		return authorizer.DecisionNoOpinion, "", nil
	}
	switch own, err := a.concerns(ctx, node, request); {
	case own:
		return authorizer.DecisionAllow, "", nil
	case err != nil && !apierrors.IsNotFound(err):
		return authorizer.DecisionNoOpinion, "", err
	}
	return authorizer.DecisionNoOpinion, fmt.Sprintf("no relationship found between node '%s' and this object", node), nil
}

// concerns reports whether a request is about something of the node's own.
func (a *Authorizer) concerns(ctx context.Context, node string, request authorizer.Attributes) (bool, error) {
	namespace, name, creates := request.GetNamespace(), request.GetName(), request.GetVerb() == "create"
	switch resource := (schema.GroupResource{Group: request.GetAPIGroup(), Resource: request.GetResource()}).String(); resource {
	case secrets, configMaps, accounts, claims, devices:
		if namespace == "" || name == "" {
			return false, nil
		}
		used, err := a.uses(ctx, node, namespace, use{resource, name})
		if used || err != nil || resource != secrets {
			return used, err
		}
		return a.mountsWith(ctx, node, corev1.SecretReference{Namespace: namespace, Name: name})
	case "persistentvolumes":
		volume, err := a.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		return a.mounts(ctx, node, volume)
	case "volumeattachments.storage.k8s.io":
		attachment, err := a.client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
		return err == nil && attachment.Spec.NodeName == node, err
	case "pods":
		if request.GetVerb() != "get" {
			return !request.IsReadOnly() || selectsNode(request, node), nil
		}
		pod, err := a.client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		return err == nil && pod.Spec.NodeName == node, err
	case "resourceslices.resource.k8s.io":
		return selectsNode(request, node), nil
	case "nodes":
		return !request.IsReadOnly() || name == node, nil
	case "csinodes.storage.k8s.io":
		return creates || name == node, nil
	case "leases.coordination.k8s.io":
		return namespace == corev1.NamespaceNodeLease && (creates || name == node), nil
	}
	return true, nil
}

func selectsNode(request authorizer.Attributes, node string) bool {
	terms, _ := request.GetFieldSelector() // A bad selector has no terms.
	return slices.ContainsFunc(terms, func(term fields.Requirement) bool {
		return term.Field == "spec.nodeName" && term.Value == node && (term.Operator == selection.Equals || term.Operator == selection.DoubleEquals)
	})
}

// grants lists what a pod lets its node read: nothing, if the node wrote the pod itself.
func grants(pod *corev1.Pod) uses {
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		return nil
	}
	return usesOf(pod)
}

// uses reports whether a pod on the node refers to an object. The node may hear
// of a pod before the informer does, so the store has the last word on a no.
func (a *Authorizer) uses(ctx context.Context, node, namespace string, object use) (bool, error) {
	refers := func(pod *corev1.Pod) bool { return slices.Contains(grants(pod), object) }
	index, err := a.pods()
	if err != nil {
		return false, err
	}
	known, _ := index.ByIndex(byPlace, namespace+"/"+node) // It fails only for an unknown index.
	if slices.ContainsFunc(known, func(pod any) bool { return refers(pod.(*corev1.Pod)) }) {
		return true, nil
	}
	stored, err := a.storedPods(ctx, node, namespace)
	return slices.ContainsFunc(stored, func(pod corev1.Pod) bool { return refers(&pod) }), err
}

func (a *Authorizer) mounts(ctx context.Context, node string, volume *corev1.PersistentVolume) (bool, error) {
	claim := volume.Spec.ClaimRef
	if claim == nil || claim.Namespace == "" {
		return false, nil
	}
	return a.uses(ctx, node, claim.Namespace, use{claims, claim.Name})
}

// mountsWith reports whether the node needs a Secret for a persistent volume. It
// starts from the node's pods, which are few however many volumes there are.
func (a *Authorizer) mountsWith(ctx context.Context, node string, secret corev1.SecretReference) (bool, error) {
	pods, err := a.storedPods(ctx, node, metav1.NamespaceAll)
	if err != nil {
		return false, err
	}
	for i := range pods {
		for _, used := range grants(&pods[i]) {
			if used.resource != claims {
				continue
			}
			needed, err := a.secretsOf(ctx, pods[i].Namespace, used.name)
			if err != nil && !apierrors.IsNotFound(err) {
				return false, err
			}
			if slices.ContainsFunc(needed, func(ref *corev1.SecretReference) bool { return ref != nil && *ref == secret }) {
				return true, nil
			}
		}
	}
	return false, nil
}

// secretsOf lists those of a claim's volume, if that names the claim in turn.
func (a *Authorizer) secretsOf(ctx context.Context, namespace, name string) ([]*corev1.SecretReference, error) {
	claim, err := a.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	volume, err := a.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if ref := volume.Spec.ClaimRef; ref == nil || ref.Namespace != namespace || ref.Name != name {
		return nil, nil
	}
	return mountSecrets(volume), nil
}

func (a *Authorizer) storedPods(ctx context.Context, node, namespace string) ([]corev1.Pod, error) {
	stored, err := a.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, err
	}
	return stored.Items, nil
}
