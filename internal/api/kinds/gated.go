package kinds

import (
	"context"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/warning"
)

// gatedFields are behind feature gates that Kubernetes v1.37 leaves off.
var gatedFields = []string{
	"batch.JobSpec.Scheduling",
	"core.ClusterTrustBundleProjection.User", "core.ConfigMapVolumeSource.DefaultUser", "core.DownwardAPIVolumeFile.User",
	"core.DownwardAPIVolumeSource.DefaultUser", "core.KeyToPath.User", "core.PodCertificateProjection.User",
	"core.ProjectedVolumeSource.DefaultUser", "core.SecretVolumeSource.DefaultUser", "core.ServiceAccountTokenProjection.User",
	"core.EmptyDirVolumeSource.Mode", "core.VolumeMount.BindMountOptions", "core.VolumeMountStatus.VolumeStatus",
	"core.GRPCAction.Mode", "core.HTTPGetAction.Protocol", "core.Lifecycle.StopSignal", "core.ContainerStatus.StopSignal",
	"core.PodSpec.EvictionResponders", "core.PodSpec.SchedulingGroup",
	"core.PodStatus.NodeAllocatableResourceClaimStatuses", "core.PodStatus.VolumeHealth", "core.PersistentVolumeClaimStatus.HealthStatus",
	"core.NodeSpec.ConfigSource", "core.NodeSpec.PodPreemptionPolicy",
	"resource.Device.NodeAllocatableResources", "resource.DeviceCounterConsumption.CompatibilityGroups",
	"resource.DeviceRequestAllocationResult.SkipNodeOperations", "resource.DeviceSubRequest.DerivedAttributes",
	"resource.ExactDeviceRequest.DerivedAttributes", "resource.ResourceSliceSpec.PartitionTypeAttribute", "resource.ResourceSliceSpec.SkipNodeOperations",
	"storage.CSINodeStatus.StorageHealth",
}

// dropGated clears an object's gated fields, and tells the client which.
func dropGated(ctx context.Context, obj runtime.Object) {
	visitGated(reflect.ValueOf(obj), func(name string, value reflect.Value) {
		value.SetZero()
		warning.AddWarning(ctx, "", name+" is dropped: Kubernetes v1.37 keeps it behind a feature gate that is off")
	})
}

func visitGated(value reflect.Value, visit func(name string, value reflect.Value)) {
	switch value.Kind() {
	case reflect.Pointer:
		visitGated(value.Elem(), visit)
	case reflect.Slice:
		for i := range value.Len() {
			visitGated(value.Index(i), visit)
		}
	case reflect.Struct:
		for _, step := range stepsToGates(value.Type()) {
			if member := value.Field(step.index); step.gate == "" {
				visitGated(member, visit)
			} else if !member.IsZero() {
				visit(step.gate, member)
			}
		}
	}
}

// A step is a member of a struct that is gated, or has a gated field within it.
type step struct {
	index int
	gate  string
}

// knownSteps spares each write the search of its types.
var knownSteps sync.Map

func stepsToGates(t reflect.Type) (steps []step) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || !strings.HasPrefix(t.PkgPath(), "k8s.io/api/") {
		return nil
	}
	if known, ok := knownSteps.Load(t); ok {
		return known.([]step)
	}
	group := path.Base(path.Dir(t.PkgPath()))
	for member := range t.Fields() {
		if slices.Contains(gatedFields, group+"."+t.Name()+"."+member.Name) {
			name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
			steps = append(steps, step{member.Index[0], t.Name() + "." + name})
		} else if len(stepsToGates(member.Type)) > 0 {
			steps = append(steps, step{index: member.Index[0]})
		}
	}
	knownSteps.Store(t, steps)
	return steps
}
