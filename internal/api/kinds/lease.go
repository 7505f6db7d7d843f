package kinds

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func leases() row {
	return kind[*coordinationv1.Lease]{
		Plural: "leases", CreateOnUpdate: true,
		Validate: func(f check.Field, l *coordinationv1.Lease) {
			check.AtLeast(f.At("spec", "leaseDurationSeconds"), l.Spec.LeaseDurationSeconds, 1)
			check.AtLeast(f.At("spec", "leaseTransitions"), l.Spec.LeaseTransitions, 0)
		},
		Warn: func(l *coordinationv1.Lease) []string {
			if l.Spec.Strategy != nil || l.Spec.PreferredHolder != nil {
				return []string{"spec.strategy, spec.preferredHolder: proa does not coordinate leader elections"}
			}
			return nil
		},
		// A blind write would let two holders each believe that they have won.
		VersionRequired: true,
		Columns:         columns(text("Holder", func(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") })),
	}
}
