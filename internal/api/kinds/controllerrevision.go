package kinds

import (
	"encoding/json"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/api/check"
)

func controllerRevisions() row {
	return kind[*appsv1.ControllerRevision]{
		Plural: "controllerrevisions",
		Validate: func(f check.Field, r *appsv1.ControllerRevision) {
			check.AtLeast(f.At("revision"), &r.Revision, 0)
			var data map[string]json.RawMessage
			if len(r.Data.Raw) == 0 {
				f.At("data").Required("data is mandatory")
			} else if json.Unmarshal(r.Data.Raw, &data) != nil {
				f.At("data").Invalid("<value omitted>", "must be a JSON object")
			}
		},
		ValidateUpdate: func(f check.Field, r, old *appsv1.ControllerRevision) {
			check.Immutable(f.At("data"), r.Data, old.Data)
		},
		Columns: columns(
			text("Controller", func(r *appsv1.ControllerRevision) string {
				owner := metav1.GetControllerOf(r)
				if owner == nil {
					return orNone("")
				}
				return strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
			}),
			number("Revision", func(r *appsv1.ControllerRevision) int64 { return r.Revision })),
	}
}
