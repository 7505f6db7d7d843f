package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"cluster.local/proa/internal/api/kinds"
)

var permanentNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

// namespaces keeps new objects out of namespaces that are missing or going away.
type namespaces struct {
	known *kinds.Memo[*corev1.Namespace]
}

func (n namespaces) admit(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	if resource == corev1.Resource("namespaces") {
		if a.GetOperation() == admission.Delete && slices.Contains(permanentNamespaces, a.GetName()) {
			return apierrors.NewForbidden(resource, a.GetName(), errors.New("this namespace may not be deleted"))
		}
		return nil
	}
	// An access review must not tell which namespaces exist.
	if a.GetOperation() != admission.Create || a.GetNamespace() == "" || a.GetSubresource() != "" || resource.Group == authorizationv1.GroupName {
		return nil
	}
	ns, err := n.known.Get(ctx, "", a.GetNamespace())
	if err != nil {
		return err
	}
	if ns.Status.Phase != corev1.NamespaceTerminating {
		return nil
	}
	refusal := apierrors.NewForbidden(resource, a.GetName(), fmt.Errorf("unable to create new content in namespace %s because it is being terminated", ns.Name))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", ns.Name),
	}}
	return refusal
}
