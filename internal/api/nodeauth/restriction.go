package nodeauth

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/token"
	"cluster.local/proa/internal/semantic"
	"cluster.local/proa/internal/storage"
)

// A Restriction is the admission step that keeps a node's writes to its own
// objects. It must run before any step that changes the object.
type Restriction struct {
	// Pod and Driver return objects as they are now.
	Pod    func(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	Driver func(ctx context.Context, name string) (*storagev1.CSIDriver, error)
	// Volume returns the volume that a claim is bound to.
	Volume func(ctx context.Context, namespace, claim string) (*corev1.PersistentVolume, error)
	// Policy can grant a node tokens for further audiences.
	Policy authorizer.UnconditionalAuthorizer
}

// Handles implements admission.Interface.
func (Restriction) Handles(operation admission.Operation) bool { return operation != admission.Connect }

// Admit implements admission.MutationInterface, though it changes nothing.
func (r Restriction) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	node, isNode := nodeName(a.GetUserInfo())
	if !isNode || a.GetReinvocationContext().IsReinvoke() {
		return nil
	}
	if err := r.check(ctx, node, a); err != nil {
		return admission.NewForbidden(a, fmt.Errorf("node %q %w", node, err))
	}
	return nil
}

func (r Restriction) check(ctx context.Context, node string, a admission.Attributes) error {
	subject := a.GetObject()
	if a.GetOperation() == admission.Delete {
		subject = a.GetOldObject()
	}
	switch obj := subject.(type) {
	case *corev1.Pod:
		old, _ := a.GetOldObject().(*corev1.Pod)
		return checkPod(node, a, obj, old)
	case *policyv1.Eviction:
		_, err := r.ownPod(ctx, node, a.GetNamespace(), a.GetName())
		return err
	case *corev1.Node:
		old, _ := a.GetOldObject().(*corev1.Node)
		return checkNode(node, obj, old)
	case *coordinationv1.Lease:
		return require(obj.Name == node && a.GetNamespace() == corev1.NamespaceNodeLease, "can only access its own lease in "+corev1.NamespaceNodeLease)
	case *storagev1.CSINode:
		return require(obj.Name == node, "can only access the CSINode of its own name")
	case *resourcev1.ResourceSlice:
		return require(ptr.Deref(obj.Spec.NodeName, "") == node, "can only access its own resource slices")
	case *corev1.PersistentVolumeClaim:
		old, _ := a.GetOldObject().(*corev1.PersistentVolumeClaim)
		return require(a.GetSubresource() == "status" && onlyResized(obj, old), "can only report the resizing of a claim")
	case *authenticationv1.TokenRequest:
		return r.checkToken(ctx, node, a, obj.Spec)
	case *certificatesv1.CertificateSigningRequest:
		return checkSigningRequest(a.GetUserInfo().GetName(), obj.Spec)
	}
	return nil
}

func require(holds bool, otherwise string) error {
	if !holds {
		return errors.New(otherwise)
	}
	return nil
}

func (r Restriction) ownPod(ctx context.Context, node, namespace, name string) (*corev1.Pod, error) {
	pod, err := r.Pod(ctx, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("cannot act for this pod: %w", err)
	}
	return pod, require(pod.Spec.NodeName == node, "can only act for pods with spec.nodeName set to itself")
}

func checkPod(node string, a admission.Attributes, pod, old *corev1.Pod) error {
	switch {
	case a.GetOperation() == admission.Create:
		return checkMirrorPod(node, pod)
	case old.Spec.NodeName != node:
		return errors.New("can only change pods with spec.nodeName set to itself")
	case a.GetOperation() == admission.Delete:
		return nil
	case a.GetSubresource() != "status":
		return errors.New("can only change the status of a pod")
	case !maps.Equal(pod.Labels, old.Labels):
		return errors.New("cannot update labels through pod status")
	}
	return require(semantic.Equal(pod.Status.ResourceClaimStatuses, old.Status.ResourceClaimStatuses) &&
		semantic.Equal(pod.Status.ExtendedResourceClaimStatus, old.Status.ExtendedResourceClaimStatus), "cannot change which resource claims a pod has")
}

func checkMirrorPod(node string, pod *corev1.Pod) error {
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; !mirror || pod.Spec.NodeName != node {
		return errors.New("can only create mirror pods with spec.nodeName set to itself")
	}
	if used := usesOf(pod); len(used) > 0 {
		return fmt.Errorf("cannot create pods that reference %s", used[0].resource)
	}
	owners := pod.OwnerReferences
	return require(len(owners) == 1 && owners[0].APIVersion == "v1" && owners[0].Kind == "Node" && owners[0].Name == node &&
		ptr.Deref(owners[0].Controller, false) && !ptr.Deref(owners[0].BlockOwnerDeletion, false), "can only create pods that it alone controls")
}

func checkNode(name string, node, old *corev1.Node) error {
	if node.Name != name {
		return fmt.Errorf("is not allowed to modify node %q", node.Name)
	}
	if old == nil {
		old = &corev1.Node{} // A node may register with taints.
	} else if !semantic.Equal(node.Spec.Taints, old.Spec.Taints) || !semantic.Equal(node.OwnerReferences, old.OwnerReferences) {
		return errors.New("is not allowed to modify taints or owner references")
	}
	for key := range labels.Merge(node.Labels, old.Labels) {
		value, has := node.Labels[key]
		if was, had := old.Labels[key]; (value != was || has != had) && reserved(key) {
			return fmt.Errorf("is not allowed to modify the label %s", key)
		}
	}
	return nil
}

// reserved reports whether a label is one by which administrators steer pods,
// and which a node therefore must not give itself.
func reserved(key string) bool {
	prefix, _, qualified := strings.Cut(key, "/")
	under := func(domain string) bool { return qualified && strings.HasSuffix("."+prefix, "."+domain) }
	describesNode := under("kubelet.kubernetes.io") || under("node.kubernetes.io") || slices.Contains([]string{
		corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
		corev1.LabelInstanceType, corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion, "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
	}, key)
	return (under("kubernetes.io") || under("k8s.io")) && !describesNode
}

func onlyResized(claim, old *corev1.PersistentVolumeClaim) bool {
	rest := func(c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
		c = c.DeepCopy()
		c.TypeMeta, c.ResourceVersion, c.ManagedFields = metav1.TypeMeta{}, "", nil
		c.Status.Capacity, c.Status.Conditions, c.Status.AllocatedResources, c.Status.AllocatedResourceStatuses = nil, nil, nil, nil
		return c
	}
	return semantic.Equal(rest(claim), rest(old))
}

func checkSigningRequest(username string, spec certificatesv1.CertificateSigningRequestSpec) error {
	if spec.SignerName != certificatesv1.KubeletServingSignerName && spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
		return nil
	}
	if block, _ := pem.Decode(spec.Request); block != nil {
		if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil && request.Subject.CommonName == username {
			return nil
		}
	}
	return fmt.Errorf("can only request a certificate with the common name %s", username)
}

func (r Restriction) checkToken(ctx context.Context, node string, a admission.Attributes, spec authenticationv1.TokenRequestSpec) error {
	ref := spec.BoundObjectRef
	if ref == nil || ref.APIVersion != "v1" || ref.Kind != "Pod" || ref.UID == "" {
		return errors.New("can only request tokens that are bound to a pod, with its UID")
	}
	pod, err := r.ownPod(ctx, node, a.GetNamespace(), ref.Name)
	if err != nil {
		return err
	}
	for _, audience := range spec.Audiences {
		if audience == token.Issuer || r.needsAudience(ctx, pod, audience) {
			continue
		}
		decision, _, _ := r.Policy.Authorize(ctx, authorizer.AttributesRecord{
			User: a.GetUserInfo(), Verb: "request-serviceaccounts-token-audience", ResourceRequest: true,
			Resource: audience, Namespace: a.GetNamespace(), Name: a.GetName(),
		})
		if decision != authorizer.DecisionAllow {
			return fmt.Errorf("cannot request the audience %q, which the pod's volumes do not ask for", audience)
		}
	}
	return nil
}

// driverOf returns the CSI driver of a pod's volume, or "".
func (r Restriction) driverOf(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) string {
	var volume *corev1.PersistentVolume
	var err error
	switch claim := storage.ClaimName(pod, v); {
	case v.CSI != nil:
		return v.CSI.Driver
	case storage.Migrated(v):
		volume, err = storage.TranslateInline(pod, v)
	case claim == "":
		return ""
	default:
		if volume, err = r.Volume(ctx, pod.Namespace, claim); err == nil {
			volume, err = storage.Translate(volume)
		}
	}
	if err != nil || volume.Spec.CSI == nil {
		return ""
	}
	return volume.Spec.CSI.Driver
}

func (r Restriction) needsAudience(ctx context.Context, pod *corev1.Pod, audience string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		if name := r.driverOf(ctx, pod, &v); name != "" {
			driver, err := r.Driver(ctx, name)
			return err == nil && slices.ContainsFunc(driver.Spec.TokenRequests, func(t storagev1.TokenRequest) bool { return t.Audience == audience })
		}
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(source corev1.VolumeProjection) bool {
			return source.ServiceAccountToken != nil && source.ServiceAccountToken.Audience == audience
		})
	})
}
