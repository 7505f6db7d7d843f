package kinds

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func pods() row {
	return kind[*corev1.Pod]{
		Plural: "pods", Short: []string{"po"}, Categories: []string{"all"}, Status: true, ReturnDeleted: true,
		Generation:     func(p *corev1.Pod) any { return &p.Spec },
		Default:        defaultPod,
		OnCreate:       preparePod,
		OnStatus:       func(p, old *corev1.Pod) { p.Status.QOSClass = cmp.Or(p.Status.QOSClass, old.Status.QOSClass) },
		Grace:          podGrace,
		Validate:       validatePod,
		ValidateCreate: validateNewPod,
		ValidateUpdate: validatePodUpdate,
		ValidateStatus: validatePodStatus,
		Fields:         podFields,
		Columns:        podColumns(),
		Extend: func(r *Registry, res *resource) {
			r.serveBelow(res, "binding", bindingEndpoint{res})
			r.serveBelow(res, "log", logEndpoint{r})
			r.serveBelow(res, "exec", execEndpoint(r))
			r.serveBelow(res, "attach", attachEndpoint(r))
			r.serveBelow(res, "portforward", portForwardEndpoint(r))
		},
	}
}

func defaultPod(p *corev1.Pod) {
	podspec.DefaultPod(&p.Spec)
	if s := &p.Status; len(s.PodIPs) == 0 || s.PodIPs[0].IP != s.PodIP {
		if s.PodIP != "" {
			s.PodIPs = []corev1.PodIP{{IP: s.PodIP}}
		} else if len(s.PodIPs) > 0 {
			s.PodIP = s.PodIPs[0].IP
		}
	}
}

func preparePod(p *corev1.Pod) {
	p.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: podspec.QOSClass(&p.Spec)}
	if len(p.Spec.SchedulingGates) > 0 {
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: p.CreationTimestamp,
			Reason: corev1.PodReasonSchedulingGated, Message: "Scheduling is blocked due to non-empty scheduling gates",
		}}
	}
}

// podGrace is zero for a pod that has nothing running.
func podGrace(p *corev1.Pod, requested *int64) int64 {
	if p.Spec.NodeName == "" || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded {
		return 0
	}
	seconds := ptr.Deref(cmp.Or(requested, p.Spec.TerminationGracePeriodSeconds), 0)
	if seconds < 0 {
		return 1
	}
	return seconds
}

func podFields(p *corev1.Pod) fields.Set {
	return fields.Set{
		"spec.nodeName": p.Spec.NodeName, "spec.restartPolicy": string(p.Spec.RestartPolicy),
		"spec.schedulerName": p.Spec.SchedulerName, "spec.serviceAccountName": p.Spec.ServiceAccountName,
		"spec.hostNetwork": strconv.FormatBool(p.Spec.HostNetwork), "status.phase": string(p.Status.Phase),
		"status.podIP": p.Status.PodIP, "status.nominatedNodeName": p.Status.NominatedNodeName,
	}
}

func validatePod(f check.Field, p *corev1.Pod) {
	podspec.Validate(f.At("spec"), &p.Spec)
	// A template's image may be a placeholder that admission fills in.
	for list, containers := range map[string][]corev1.Container{"containers": p.Spec.Containers, "initContainers": p.Spec.InitContainers} {
		for i, c := range containers {
			if strings.TrimSpace(c.Image) != c.Image {
				f.At("spec", list).Index(i).At("image").Invalid(c.Image, "must not have leading or trailing whitespace")
			}
		}
	}
}

func validateNewPod(f check.Field, p *corev1.Pod) {
	if len(p.Spec.EphemeralContainers) > 0 {
		f.At("spec", "ephemeralContainers").Forbidden("cannot be set on create; use the ephemeralcontainers updates instead")
	}
	if p.Spec.NodeName != "" && len(p.Spec.SchedulingGates) > 0 {
		f.At("spec", "nodeName").Forbidden("cannot be set until all schedulingGates have been cleared")
	}
}

func validatePodUpdate(f check.Field, p, old *corev1.Pod) {
	f = f.At("spec")
	spec, was := &p.Spec, &old.Spec
	if len(spec.Containers) != len(was.Containers) || len(spec.InitContainers) != len(was.InitContainers) {
		f.At("containers").Forbidden("pod updates may not add or remove containers")
		return
	}
	if limit := was.ActiveDeadlineSeconds; limit != nil && (spec.ActiveDeadlineSeconds == nil || *spec.ActiveDeadlineSeconds > *limit) {
		f.At("activeDeadlineSeconds").Invalid(spec.ActiveDeadlineSeconds, "must be less than or equal to previous value")
	}
	for _, kept := range was.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&kept) }) {
			f.At("tolerations").Forbidden("existing toleration can not be modified except its tolerationSeconds")
		}
	}
	for i, gate := range spec.SchedulingGates {
		if !slices.Contains(was.SchedulingGates, gate) {
			f.At("schedulingGates").Index(i).At("name").Forbidden("only deletion is allowed, but found new scheduling gate " + gate.Name)
		}
	}
	if !equality.Semantic.DeepEqual(fixedPart(spec), fixedPart(was)) {
		f.Forbidden("pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`," +
			"`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),`spec.schedulingGates` (only deletions)")
	}
}

// fixedPart returns a spec without the fields that may change.
func fixedPart(spec *corev1.PodSpec) *corev1.PodSpec {
	spec = spec.DeepCopy()
	for c := range podspec.Containers(spec) {
		c.Image = ""
	}
	spec.ActiveDeadlineSeconds, spec.Tolerations, spec.SchedulingGates = nil, nil, nil
	return spec
}

func validatePodStatus(f check.Field, p, old *corev1.Pod) {
	f = f.At("status")
	check.Immutable(f.At("qosClass"), p.Status.QOSClass, old.Status.QOSClass)
	f.At("nominatedNodeName").May(p.Status.NominatedNodeName, check.DNSSubdomain)
	for i, address := range p.Status.PodIPs {
		f.At("podIPs").Index(i).IP(address.IP)
	}
	for i, address := range p.Status.HostIPs {
		f.At("hostIPs").Index(i).IP(address.IP)
	}
	for i, condition := range p.Status.Conditions {
		f.At("conditions").Index(i).At("type").Is(string(condition.Type), check.QualifiedName)
	}
}
