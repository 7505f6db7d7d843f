package kinds

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

type deviceClaim = resourcev1.ResourceClaim

func resourceClaims() row {
	return kind[*deviceClaim]{
		Plural: "resourceclaims", Status: true, ReturnDeleted: true,
		Default:        func(c *deviceClaim) { defaultDeviceClaim(&c.Spec.Devices) },
		OnStatus:       func(c, old *deviceClaim) { metav1.ResetObjectMetaForStatus(c, old) },
		ValidateCreate: func(f check.Field, c *deviceClaim) { validateDeviceClaim(f.At("spec", "devices"), &c.Spec.Devices) },
		ValidateUpdate: func(f check.Field, c, old *deviceClaim) { check.Immutable(f.At("spec"), c.Spec, old.Spec) },
		ValidateStatus: validateAllocation,
		Columns: columns(text("State", func(c *deviceClaim) string {
			var states []string
			if c.DeletionTimestamp != nil {
				states = append(states, "deleted")
			}
			if c.Status.Allocation != nil {
				states = append(states, "allocated")
			}
			if len(c.Status.ReservedFor) > 0 {
				states = append(states, "reserved")
			}
			return cmp.Or(strings.Join(states, ","), "pending")
		})),
		Extend: guardAdminAccess(func(c *deviceClaim) *resourcev1.DeviceClaim { return &c.Spec.Devices }),
	}
}

func resourceClaimTemplates() row {
	type template = resourcev1.ResourceClaimTemplate
	return kind[*template]{
		Plural: "resourceclaimtemplates", ReturnDeleted: true,
		Default: func(t *template) { defaultDeviceClaim(&t.Spec.Spec.Devices) },
		ValidateCreate: func(f check.Field, t *template) {
			podspec.ValidateTemplateMeta(f.At("spec", "metadata"), &t.Spec.ObjectMeta)
			validateDeviceClaim(f.At("spec", "spec", "devices"), &t.Spec.Spec.Devices)
		},
		ValidateUpdate: func(f check.Field, t, old *template) { check.Immutable(f.At("spec"), t.Spec, old.Spec) },
		Columns:        columns[*template](),
		Extend:         guardAdminAccess(func(t *template) *resourcev1.DeviceClaim { return &t.Spec.Spec.Devices }),
	}
}

// guardAdminAccess allows access to others' devices only in namespaces labelled for it.
func guardAdminAccess[T object](devices func(T) *resourcev1.DeviceClaim) func(*Registry, *resource) {
	return func(r *Registry, res *resource) {
		res.BeginCreate = func(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
			claim := obj.(T)
			i := slices.IndexFunc(devices(claim).Requests, func(q resourcev1.DeviceRequest) bool {
				return q.Exactly != nil && ptr.Deref(q.Exactly.AdminAccess, false)
			})
			if i < 0 {
				return nothingToFinish, nil
			}
			ns, err := Get[*corev1.Namespace](ctx, r, "", claim.GetNamespace())
			if err != nil || ns.Labels[resourcev1.DRAAdminNamespaceLabelKey] == "true" {
				return nothingToFinish, err
			}
			gvk, _ := kindOf(r.Scheme, obj) // install has looked it up before.
			return nil, apierrors.NewInvalid(gvk.GroupKind(), claim.GetName(), check.Run(func(f check.Field) {
				f.At("spec", "devices", "requests").Index(i).At("adminAccess").
					Forbidden("requires the `" + resourcev1.DRAAdminNamespaceLabelKey + ": true` label on the containing namespace")
			}))
		}
	}
}

func defaultDeviceClaim(c *resourcev1.DeviceClaim) {
	fill := func(mode *resourcev1.DeviceAllocationMode, count *int64, tolerations []resourcev1.DeviceToleration) {
		if *mode = cmp.Or(*mode, resourcev1.DeviceAllocationModeExactCount); *mode == resourcev1.DeviceAllocationModeExactCount {
			*count = cmp.Or(*count, 1)
		}
		for i := range tolerations {
			tolerations[i].Operator = cmp.Or(tolerations[i].Operator, resourcev1.DeviceTolerationOpEqual)
		}
	}
	for _, request := range c.Requests {
		if q := request.Exactly; q != nil {
			fill(&q.AllocationMode, &q.Count, q.Tolerations)
		}
		for i := range request.FirstAvailable {
			q := &request.FirstAvailable[i]
			fill(&q.AllocationMode, &q.Count, q.Tolerations)
		}
	}
}

// requestNames returns what may be referred to: REQUEST and REQUEST/SUBREQUEST.
func requestNames(c *resourcev1.DeviceClaim) (names []string) {
	for _, request := range c.Requests {
		names = append(names, request.Name)
		for _, sub := range request.FirstAvailable {
			names = append(names, request.Name+"/"+sub.Name)
		}
	}
	return names
}

func validateDeviceClaim(f check.Field, c *resourcev1.DeviceClaim) {
	names := check.Seen[string]{}
	for at, request := range check.AtMost(f.At("requests"), c.Requests, resourcev1.DeviceRequestsMaxSize) {
		at.At("name").Must(request.Name, check.DNSLabel)
		names.Once(at.At("name"), request.Name)
		if (request.Exactly == nil) == (len(request.FirstAvailable) == 0) {
			at.Invalid(request.Name, "exactly one of `exactly` or `firstAvailable` is required")
		} else if q := request.Exactly; q != nil {
			validateDeviceRequest(at.At("exactly"), &resourcev1.DeviceSubRequest{
				DeviceClassName: q.DeviceClassName, Selectors: q.Selectors, AllocationMode: q.AllocationMode, Count: q.Count, Tolerations: q.Tolerations, Capacity: q.Capacity,
			})
		}
		subnames := check.Seen[string]{}
		for at, sub := range check.AtMost(at.At("firstAvailable"), request.FirstAvailable, resourcev1.FirstAvailableDeviceRequestMaxSize) {
			at.At("name").Must(sub.Name, check.DNSLabel)
			subnames.Once(at.At("name"), sub.Name)
			validateDeviceRequest(at, sub)
		}
	}
	for at, constraint := range check.AtMost(f.At("constraints"), c.Constraints, resourcev1.DeviceConstraintsMaxSize) {
		check.SetOf(at.At("requests"), constraint.Requests, requestNames(c)...)
		at.At("matchAttribute").NilOr((*string)(constraint.MatchAttribute), qualifiedAttributeName)
		at.At("distinctAttribute").NilOr((*string)(constraint.DistinctAttribute), qualifiedAttributeName)
		check.ExactlyOne(at, constraint, "attribute")
	}
	for at, config := range check.AtMost(f.At("config"), c.Config, resourcev1.DeviceConfigMaxSize) {
		check.SetOf(at.At("requests"), config.Requests, requestNames(c)...)
		validateDeviceConfig(at, config.DeviceConfiguration)
	}
}

func validateDeviceRequest(f check.Field, q *resourcev1.DeviceSubRequest) {
	f.At("deviceClassName").Must(q.DeviceClassName, check.DNSSubdomain)
	validateDeviceSelectors(f.At("selectors"), q.Selectors)
	if check.OneOf(f.At("allocationMode"), q.AllocationMode, resourcev1.DeviceAllocationModeAll, resourcev1.DeviceAllocationModeExactCount) &&
		f.At("count").SetIf(q.Count != 0, q.AllocationMode == resourcev1.DeviceAllocationModeExactCount, "allocationMode is ExactCount") {
		check.AtLeast(f.At("count"), &q.Count, 1)
	}
	for at, t := range check.AtMost(f.At("tolerations"), q.Tolerations, resourcev1.DeviceTolerationsMaxLength) {
		at.At("key").May(t.Key, check.QualifiedName)
		at.At("value").Is(t.Value, check.LabelValue)
		check.OneOf(at.At("operator"), t.Operator, resourcev1.DeviceTolerationOpEqual, resourcev1.DeviceTolerationOpExists)
		at.Forbid("must be empty for operator `Exists`", map[string]bool{"value": t.Operator == resourcev1.DeviceTolerationOpExists && t.Value != ""})
		check.OneOf(at.At("effect"), t.Effect, "", resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNoSchedule, resourcev1.DeviceTaintEffectNone)
	}
	for name := range ptr.Deref(q.Capacity, resourcev1.CapacityRequirements{}).Requests {
		f.At("capacity", "requests").Is(string(name), attributeName)
	}
}

func validateAllocation(f check.Field, c, old *deviceClaim) {
	f, status := f.At("status"), &c.Status
	users := check.Seen[types.UID]{}
	for at, user := range check.AtMost(f.At("reservedFor"), status.ReservedFor, resourcev1.ResourceClaimReservedForMaxSize) {
		at.Require(map[string]string{"resource": user.Resource, "name": user.Name, "uid": string(user.UID)})
		users.Once(at, user.UID)
		if status.Allocation == nil || c.DeletionTimestamp != nil && !slices.Contains(old.Status.ReservedFor, *user) {
			f.At("reservedFor").Forbidden("only a claim that is allocated and not being deleted can be reserved")
		}
	}
	if old.Status.Allocation != nil && status.Allocation != nil {
		check.Immutable(f.At("allocation"), status.Allocation, old.Status.Allocation)
	}
	allocation, allocated := ptr.Deref(status.Allocation, resourcev1.AllocationResult{}), map[string]bool{}
	podspec.ValidateNodeSelector(f.At("allocation", "nodeSelector"), allocation.NodeSelector)
	for at, result := range check.AtMost(f.At("allocation", "devices", "results"), allocation.Devices.Results, resourcev1.AllocationResultsMaxSize) {
		check.OneOf(at.At("request"), result.Request, requestNames(&c.Spec.Devices)...)
		at.At("driver").Must(result.Driver, check.DriverName)
		at.At("pool").Must(result.Pool, poolName)
		at.At("device").Must(result.Device, check.DNSLabel)
		allocated[result.Driver+"/"+result.Pool+"/"+result.Device] = true
	}
	for at, config := range check.AtMost(f.At("allocation", "devices", "config"), allocation.Devices.Config, 2*resourcev1.DeviceConfigMaxSize) {
		check.OneOf(at.At("source"), config.Source, resourcev1.AllocationConfigSourceClaim, resourcev1.AllocationConfigSourceClass)
		check.SetOf(at.At("requests"), config.Requests, requestNames(&c.Spec.Devices)...)
		validateDeviceConfig(at, config.DeviceConfiguration)
	}
	for at, device := range check.Each(f.At("devices"), status.Devices) {
		if id := device.Driver + "/" + device.Pool + "/" + device.Device; !allocated[id] {
			at.Invalid(id, "must be an allocated device in the claim")
		}
		validateDeviceStatus(at, device)
	}
}

func validateDeviceStatus(f check.Field, device *resourcev1.AllocatedDeviceStatus) {
	f.At("conditions").MaxItems(len(device.Conditions), resourcev1.AllocatedDeviceStatusMaxConditions)
	f.At("conditions").Conditions(device.Conditions)
	if device.Data != nil {
		validateOpaque(f.At("data"), *device.Data)
	}
	if network := device.NetworkData; network != nil {
		f.At("networkData", "interfaceName").MaxLength(network.InterfaceName, resourcev1.NetworkDeviceDataInterfaceNameMaxLength)
		f.At("networkData", "hardwareAddress").MaxLength(network.HardwareAddress, resourcev1.NetworkDeviceDataHardwareAddressMaxLength)
		for at, ip := range check.AtMost(f.At("networkData", "ips"), network.IPs, resourcev1.NetworkDeviceDataMaxIPs) {
			at.Add(validation.IsValidInterfaceAddress(at.Path(), *ip)...)
		}
	}
}
