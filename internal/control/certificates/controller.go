// Package certificates signs approved CertificateSigningRequests for the three
// standard signers, approves the renewals of kubelets, and deletes old requests.
package certificates

import (
	"context"
	"encoding/pem"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/pki"
)

// How long a request is kept once it has been dealt with, and if it never is.
const (
	keepSettled = time.Hour
	keepPending = 24 * time.Hour
)

type request = certificatesv1.CertificateSigningRequest

// New returns the controller, which signs with ca.
func New(shared informers.SharedInformerFactory, client kubernetes.Interface, ca *pki.Authority) loop.Controller {
	requests := shared.Certificates().V1().CertificateSigningRequests()
	lister := requests.Lister()
	return loop.Controller{
		Name:    "certificate-controller",
		Watches: []loop.Watch{loop.On(requests.Informer(), loop.Self[*request])},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			csr, err := lister.Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			if expiry := expiry(csr); !pass.Now.Before(expiry) {
				return []loop.Action{loop.Delete(csr)}, nil
			}
			actions, err := advance(ctx, client, ca, csr.DeepCopy(), pass.Now)
			return append(actions, loop.WakeAt(expiry(csr))), err
		},
	}
}

func has(csr *request, kinds ...certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return slices.Contains(kinds, c.Type)
	})
}

func settled(csr *request) bool {
	return len(csr.Status.Certificate) > 0 || has(csr, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed)
}

func expiry(csr *request) time.Time {
	last := csr.CreationTimestamp.Time
	if !settled(csr) {
		return last.Add(keepPending)
	}
	for _, c := range csr.Status.Conditions {
		if c.LastUpdateTime.After(last) {
			last = c.LastUpdateTime.Time
		}
	}
	return last.Add(keepSettled)
}

// advance approves or signs a request that is ours to approve or sign. It changes csr.
func advance(ctx context.Context, client kubernetes.Interface, ca *pki.Authority, csr *request, now time.Time) ([]loop.Action, error) {
	rules, ours := signers[csr.Spec.SignerName]
	if !ours || settled(csr) {
		return nil, nil
	}
	conclude := func(kind certificatesv1.RequestConditionType, reason, message string) {
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message, LastUpdateTime: metav1.NewTime(now),
		})
	}
	subject, key, refusal := rules.check(csr)
	switch approved := has(csr, certificatesv1.CertificateApproved); {
	case !approved && refusal == nil && csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName:
		if allowed, err := mayBecomeNode(ctx, client, csr, subject.Name); !allowed {
			return nil, err
		}
		conclude(certificatesv1.CertificateApproved, "AutoApproved", "Auto approving kubelet client certificate after SubjectAccessReview.")
		return []loop.Action{{Verb: loop.VerbUpdate, Object: csr, Subresource: "approval"}}, nil
	case !approved:
		return nil, nil
	case refusal != nil:
		conclude(certificatesv1.CertificateFailed, "SignerValidationFailure", refusal.Error())
	default:
		der, err := ca.Sign(subject, key)
		if err != nil {
			return nil, err
		}
		csr.Status.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	return []loop.Action{loop.UpdateStatus(csr)}, nil
}

// mayBecomeNode asks RBAC whether the requester may have a node's certificate:
// any node's, or a new one of its own.
func mayBecomeNode(ctx context.Context, client kubernetes.Interface, csr *request, node string) (bool, error) {
	rights := []string{"nodeclient"}
	if csr.Spec.Username == node {
		rights = append(rights, "selfnodeclient")
	}
	for _, right := range rights {
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User: csr.Spec.Username, UID: csr.Spec.UID, Groups: csr.Spec.Groups,
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Subresource: right,
				},
			},
		}, metav1.CreateOptions{})
		if err != nil || review.Status.Allowed {
			return err == nil, err
		}
	}
	return false, nil
}
