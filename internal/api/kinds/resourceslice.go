package kinds

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func resourceSlices() row {
	type slice = resourcev1.ResourceSlice
	return kind[*slice]{
		Plural: "resourceslices", ClusterScoped: true, ReturnDeleted: true,
		Generation: specOf[*slice],
		Default: func(s *slice) {
			for _, device := range s.Spec.Devices {
				for i := range device.Taints {
					defaultDeviceTaint(&device.Taints[i])
				}
			}
		},
		Validate: validateResourceSlice,
		ValidateUpdate: func(f check.Field, s, old *slice) {
			check.Immutable(f.At("spec", "driver"), s.Spec.Driver, old.Spec.Driver)
			check.Immutable(f.At("spec", "pool", "name"), s.Spec.Pool.Name, old.Spec.Pool.Name)
			check.Immutable(f.At("spec", "nodeName"), s.Spec.NodeName, old.Spec.NodeName)
		},
		Fields: func(s *slice) fields.Set {
			return fields.Set{"spec.nodeName": ptr.Deref(s.Spec.NodeName, ""), "spec.driver": s.Spec.Driver, "spec.pool.name": s.Spec.Pool.Name}
		},
		Columns: columns(
			text("Node", func(s *slice) string { return ptr.Deref(s.Spec.NodeName, "") }),
			text("Driver", func(s *slice) string { return s.Spec.Driver }),
			text("Pool", func(s *slice) string { return s.Spec.Pool.Name })),
	}
}

func deviceTaintRules() row {
	type rule = resourcev1.DeviceTaintRule
	return kind[*rule]{
		Plural: "devicetaintrules", ClusterScoped: true, Status: true, ReturnDeleted: true,
		Generation: specOf[*rule],
		Default:    func(r *rule) { defaultDeviceTaint(&r.Spec.Taint) },
		OnUpdate: func(r, old *rule) { // tolerations count from when the effect began
			if taint := &r.Spec.Taint; taint.Effect != old.Spec.Taint.Effect && taint.TimeAdded.Equal(old.Spec.Taint.TimeAdded) {
				taint.TimeAdded = nil
				defaultDeviceTaint(taint)
			}
		},
		Validate: func(f check.Field, r *rule) {
			validateDeviceTaint(f.At("spec", "taint"), &r.Spec.Taint)
			if s := r.Spec.DeviceSelector; s != nil {
				f.At("spec", "deviceSelector", "driver").NilOr(s.Driver, check.DriverName)
				f.At("spec", "deviceSelector", "pool").NilOr(s.Pool, poolName)
				f.At("spec", "deviceSelector", "device").NilOr(s.Device, check.DNSLabel)
			}
		},
		ValidateStatus: func(f check.Field, r, _ *rule) {
			f.At("status", "conditions").MaxItems(len(r.Status.Conditions), resourcev1.DeviceTaintRuleStatusMaxConditions)
			f.At("status", "conditions").Conditions(r.Status.Conditions)
		},
		Columns: columns(
			text("Key", func(r *rule) string { return r.Spec.Taint.Key }),
			text("Value", func(r *rule) string { return r.Spec.Taint.Value }),
			text("Effect", func(r *rule) string { return string(r.Spec.Taint.Effect) }),
			text("TimeAdded", func(r *rule) string { return age(r.Spec.Taint.TimeAdded.Time) })),
	}
}

func defaultDeviceTaint(t *resourcev1.DeviceTaint) {
	t.TimeAdded = cmp.Or(t.TimeAdded, new(metav1.NewTime(time.Now().Truncate(time.Second))))
}

func validateDeviceTaint(f check.Field, t *resourcev1.DeviceTaint) {
	f.At("key").Must(t.Key, check.QualifiedName)
	f.At("value").Is(t.Value, check.LabelValue)
	check.OneOf(f.At("effect"), t.Effect, resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNoSchedule, resourcev1.DeviceTaintEffectNone)
}

func validateResourceSlice(f check.Field, s *resourcev1.ResourceSlice) {
	f, spec := f.At("spec"), &s.Spec
	f.At("driver").Must(spec.Driver, check.DriverName)
	f.At("pool", "name").Must(spec.Pool.Name, poolName)
	check.AtLeast(f.At("pool", "generation"), &spec.Pool.Generation, 0)
	check.AtLeast(f.At("pool", "resourceSliceCount"), &spec.Pool.ResourceSliceCount, 1)
	perDevice, ways := ptr.Deref(spec.PerDeviceNodeSelection, false), validateReach(f, spec.NodeName, spec.NodeSelector, spec.AllNodes)
	if perDevice && ways != 0 || !perDevice && ways != 1 {
		f.Invalid("", "exactly one of `nodeName`, `nodeSelector`, `allNodes` and `perDeviceNodeSelection` is required")
	}
	if len(spec.Devices) > 0 && len(spec.SharedCounters) > 0 {
		f.Invalid("", "only one of `sharedCounters` or `devices` is allowed")
	}
	sets := check.Seen[string]{}
	for at, set := range check.AtMost(f.At("sharedCounters"), spec.SharedCounters, resourcev1.ResourceSliceMaxCounterSets) {
		at.At("name").Must(set.Name, check.DNSLabel)
		sets.Once(at, set.Name)
		validateCounters(at.At("counters"), set.Counters)
	}
	most, names := resourcev1.ResourceSliceMaxDevices, check.Seen[string]{}
	if slices.ContainsFunc(spec.Devices, func(d resourcev1.Device) bool { return len(d.Taints)+len(d.ConsumesCounters) > 0 }) {
		most = resourcev1.ResourceSliceMaxDevicesWithAdvancedFeatures
	}
	for at, device := range check.AtMost(f.At("devices"), spec.Devices, most) {
		names.Once(at.At("name"), device.Name)
		validateDevice(at, device)
		if ways := validateReach(at, device.NodeName, device.NodeSelector, device.AllNodes); perDevice && ways != 1 || !perDevice && ways != 0 {
			at.Invalid("", "must set one of `nodeName`, `nodeSelector` and `allNodes` if and only if `perDeviceNodeSelection` is true")
		}
	}
}

// validateReach checks which nodes can use a device, and counts the ways in which that is said.
func validateReach(f check.Field, node *string, selector *corev1.NodeSelector, all *bool) (ways int) {
	f.At("nodeName").NilOr(node, check.DNSSubdomain)
	podspec.ValidateNodeSelector(f.At("nodeSelector"), selector)
	if selector != nil {
		f.At("nodeSelector", "nodeSelectorTerms").MaxItems(len(selector.NodeSelectorTerms), 1)
	}
	if !ptr.Deref(all, true) {
		f.At("allNodes").Invalid(false, "must be either unset or set to true")
	}
	for _, said := range []bool{ptr.Deref(node, "") != "", selector != nil, ptr.Deref(all, false)} {
		if said {
			ways++
		}
	}
	return ways
}

func validateCounters(f check.Field, counters map[string]resourcev1.Counter) {
	if len(counters) == 0 {
		f.Required("")
	}
	f.MaxItems(len(counters), resourcev1.ResourceSliceMaxCountersPerCounterSet)
	for name := range counters {
		f.Key(name).Is(name, check.DNSLabel)
	}
}

func validateDevice(f check.Field, d *resourcev1.Device) {
	f.At("name").Must(d.Name, check.DNSLabel)
	f.MaxItems(len(d.Attributes)+len(d.Capacity), resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice)
	for name, attribute := range d.Attributes {
		at := f.At("attributes").Key(string(name))
		at.Is(string(name), attributeName)
		if len(check.Chosen(&attribute)) != 1 {
			at.Invalid(attribute, "exactly one of `int`, `bool`, `string` and `version` must be specified")
		}
		at.At("string").MaxLength(ptr.Deref(attribute.StringValue, ""), resourcev1.DeviceAttributeMaxValueLength)
		at.At("version").MaxLength(ptr.Deref(attribute.VersionValue, ""), resourcev1.DeviceAttributeMaxValueLength)
		at.At("version").NilOr(attribute.VersionValue, semanticVersion)
	}
	for name, capacity := range d.Capacity {
		at := f.At("capacity").Key(string(name))
		at.Is(string(name), attributeName)
		if capacity.RequestPolicy != nil && at.At("requestPolicy").SetIf(true, ptr.Deref(d.AllowMultipleAllocations, false), "allowMultipleAllocations is true") {
			validateRequestPolicy(at.At("requestPolicy"), capacity)
		}
	}
	for at, taint := range check.AtMost(f.At("taints"), d.Taints, resourcev1.DeviceTaintsMaxLength) {
		validateDeviceTaint(at, taint)
	}
	sets := check.Seen[string]{}
	for at, use := range check.AtMost(f.At("consumesCounters"), d.ConsumesCounters, resourcev1.ResourceSliceMaxDeviceCounterConsumptionsPerDevice) {
		at.At("counterSet").Must(use.CounterSet, check.DNSLabel)
		sets.Once(at, use.CounterSet)
		validateCounters(at.At("counters"), use.Counters)
	}
	for name, conditions := range map[string][]string{"bindingConditions": d.BindingConditions, "bindingFailureConditions": d.BindingFailureConditions} {
		f.At(name).MaxItems(len(conditions), resourcev1.BindingConditionsMaxSize)
		f.At(name).SetIf(len(conditions) > 0, len(d.BindingConditions)+len(d.BindingFailureConditions) > 0, "binding waits for conditions")
		check.Distinct(f.At(name), conditions, check.QualifiedName)
	}
}

func validateRequestPolicy(f check.Field, capacity resourcev1.DeviceCapacity) {
	policy := capacity.RequestPolicy
	if len(policy.ValidValues) > 0 && policy.ValidRange != nil {
		f.Forbidden("at most one of `validValues` and `validRange` can be specified")
	}
	if policy.Default == nil {
		f.At("default").SetIf(false, len(policy.ValidValues) > 0 || policy.ValidRange != nil, "values are constrained")
		return
	}
	if len(policy.ValidValues) > 0 && !slices.ContainsFunc(policy.ValidValues, policy.Default.Equal) {
		f.At("validValues").Invalid(policy.Default.String(), "must include the default")
	}
	for at, value := range check.AtMost(f.At("validValues"), policy.ValidValues, 10) {
		if value.Cmp(capacity.Value) > 0 {
			at.Invalid(value.String(), "must not exceed the capacity")
		}
	}
	if r := policy.ValidRange; r != nil {
		most := ptr.Deref(r.Max, capacity.Value)
		f.At("validRange", "step").Positive(r.Step)
		if r.Min == nil || r.Min.Cmp(*policy.Default) > 0 || policy.Default.Cmp(most) > 0 || most.Cmp(capacity.Value) > 0 {
			f.At("validRange").Invalid(r, "must have min <= default <= max <= capacity")
		}
	}
}

func semanticVersion(text string) []string {
	if _, err := version.ParseSemantic(text); err != nil || strings.HasPrefix(text, "v") {
		return []string{"must be a string compatible with semver.org spec 2.0.0"}
	}
	return nil
}
