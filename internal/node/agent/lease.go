package agent

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
)

const leaseDuration = 40 * time.Second

// renewLease shows that the node lives, until ctx ends.
func (a *Agent) renewLease(ctx context.Context, node *corev1.Node) {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		}},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: ptr.To(int32(leaseDuration.Seconds()))},
	}
	period := leaseDuration / 4
	if a.cfg.BesideStore { // No network can lose a renewal, and they are half of an idle cluster's work.
		period = leaseDuration / 2
	}
	for failing := false; ctx.Err() == nil; {
		err := a.storeLease(ctx, lease)
		if err != nil && !failing && ctx.Err() == nil {
			a.log.Warn("node lease not renewed", "error", err)
		}
		if failing = err != nil; failing {
			await.Pause(ctx, retryPass)
			continue
		}
		signal(a.nodeChanged)
		await.Pause(ctx, period)
	}
}

// storeLease keeps the stored version in lease, or none if it is not known.
func (a *Agent) storeLease(ctx context.Context, lease *coordinationv1.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	leases := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease.Spec.RenewTime = ptr.To(metav1.NowMicro())
	if lease.ResourceVersion == "" {
		stored, err := leases.Create(ctx, lease, metav1.CreateOptions{})
		if err == nil {
			lease.ResourceVersion = stored.ResourceVersion
			return nil
		} else if apierrors.IsAlreadyExists(err) {
			stored, err = leases.Get(ctx, lease.Name, metav1.GetOptions{})
		}
		if err != nil {
			return err
		}
		lease.ResourceVersion = stored.ResourceVersion
	}
	stored, err := leases.Update(ctx, lease, metav1.UpdateOptions{})
	if lease.ResourceVersion = ""; err == nil {
		lease.ResourceVersion = stored.ResourceVersion
	}
	return err
}
