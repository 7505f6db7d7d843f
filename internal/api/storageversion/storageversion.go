// Package storageversion publishes in which version each resource is stored, and
// rewrites stored objects on request.
//
// A server's entries are written with its identity Lease, before it accepts a
// write. An entry lasts as long as that Lease does.
package storageversion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/semantic"
)

const (
	identityLabel, identityValue = "apiserver.kubernetes.io/identity", "kube-apiserver"

	leaseDuration = time.Hour
	renewEvery    = leaseDuration / 3
	// While other servers have entries, their Leases are checked this often.
	checkPeersEvery = 10 * time.Second
)

// A Server is one API server, as the others see it.
type Server struct {
	ID     string
	Client kubernetes.Interface
}

// Lease returns the server's identity Lease, just renewed.
func (s Server) Lease() *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: s.ID, Labels: map[string]string{identityLabel: identityValue}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &s.ID, LeaseDurationSeconds: new(int32(leaseDuration.Seconds())), RenewTime: new(metav1.NowMicro())},
	}
}

// Named returns the empty StorageVersion of a resource.
func Named(resource schema.GroupResource) *internalv1alpha1.StorageVersion {
	return &internalv1alpha1.StorageVersion{ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(resource.Group, "core") + "." + resource.Resource}}
}

// Publish sets the server's entry: it serves the versions, and stores the first.
func (s Server) Publish(in *internalv1alpha1.StorageVersion, versions []string) {
	own := internalv1alpha1.ServerStorageVersion{APIServerID: s.ID, EncodingVersion: versions[0], DecodableVersions: versions, ServedVersions: versions}
	entries := &in.Status.StorageVersions
	if i := slices.IndexFunc(*entries, func(e internalv1alpha1.ServerStorageVersion) bool { return e.APIServerID == s.ID }); i >= 0 {
		(*entries)[i] = own
	} else {
		*entries = append(*entries, own)
	}
	summarize(&in.Status)
}

// summarize sets the common version, which exists only while all entries agree.
func summarize(status *internalv1alpha1.StorageVersionStatus) {
	common := status.StorageVersions[0].EncodingVersion
	status.CommonEncodingVersion = &common
	condition := internalv1alpha1.StorageVersionCondition{
		Type: internalv1alpha1.AllEncodingVersionsEqual, Status: internalv1alpha1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "CommonEncodingVersionSet", Message: "Common encoding version set",
	}
	if slices.ContainsFunc(status.StorageVersions, func(e internalv1alpha1.ServerStorageVersion) bool { return e.EncodingVersion != common }) {
		status.CommonEncodingVersion = nil
		condition.Status, condition.Reason, condition.Message = internalv1alpha1.ConditionFalse, "CommonEncodingVersionUnset", "Common encoding version unset"
	}
	i := slices.IndexFunc(status.Conditions, func(c internalv1alpha1.StorageVersionCondition) bool { return c.Type == condition.Type })
	if i < 0 {
		status.Conditions = append(status.Conditions, condition)
	} else if status.Conditions[i].Status != condition.Status {
		status.Conditions[i] = condition
	}
}

// Upkeep is the pass that renews the server's Lease and clears away what dead
// servers have left.
func (s Server) Upkeep(ctx context.Context) (time.Duration, error) {
	// A server's Lease is older than its entries, so it is read after them.
	versions := s.Client.InternalV1alpha1().StorageVersions()
	list, err := versions.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	alive, err := s.census(ctx)
	if err != nil {
		return 0, err
	}
	var errs []error
	for _, stored := range list.Items {
		want := stored.DeepCopy()
		want.Status.StorageVersions = slices.DeleteFunc(want.Status.StorageVersions, func(e internalv1alpha1.ServerStorageVersion) bool { return !alive[e.APIServerID] })
		if len(want.Status.StorageVersions) > 0 {
			if summarize(&want.Status); !semantic.Equal(want.Status, stored.Status) {
				_, err := versions.UpdateStatus(ctx, want, metav1.UpdateOptions{})
				errs = append(errs, err)
			}
		} else if len(stored.Status.StorageVersions) > 0 {
			errs = append(errs, versions.Delete(ctx, stored.Name, *metav1.NewRVDeletionPrecondition(stored.ResourceVersion)))
		}
	}
	if len(alive) > 1 {
		return checkPeersEvery, errors.Join(errs...)
	}
	return renewEvery, errors.Join(errs...)
}

// census renews the server's own Lease if it is due, deletes the expired ones,
// and returns the servers that are alive.
func (s Server) census(ctx context.Context) (map[string]bool, error) {
	leases := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	list, err := leases.List(ctx, metav1.ListOptions{LabelSelector: labels.Set{identityLabel: identityValue}.String()})
	if err != nil {
		return nil, err
	}
	alive := map[string]bool{}
	for _, lease := range list.Items {
		age := time.Since(ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time)
		switch {
		case lease.Name == s.ID && age >= renewEvery:
			lease.Spec = s.Lease().Spec
			_, err = leases.Update(ctx, &lease, metav1.UpdateOptions{})
		case lease.Name != s.ID && age > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second:
			if err = leases.Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion)); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		alive[lease.Name] = true
	}
	if !alive[s.ID] {
		alive[s.ID] = true
		_, err = leases.Create(ctx, s.Lease(), metav1.CreateOptions{})
	}
	return alive, err
}
