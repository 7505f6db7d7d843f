package kinds

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/api/store"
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
		Warn:           func(p *corev1.Pod) []string { return podspec.Warnings("spec", &p.Spec) },
		Fields:         podFields,
		Index:          &store.Index{Field: "spec.nodeName", Value: func(p runtime.Object) string { return p.(*corev1.Pod).Spec.NodeName }},
		Columns:        podColumns(),
		Extend: func(r *Registry, res *resource) {
			r.serveBelow(res, "binding", bindingEndpoint{res})
			r.serve(res.version, "bindings", bindingsEndpoint{bindingEndpoint{res}})
			r.serveBelow(res, "eviction", evictionEndpoint{r, res})
			r.serveBelow(res, "resize", specPart(res, takeResources, validateResize))
			r.serveBelow(res, "ephemeralcontainers", specPart(res, takeEphemeralContainers, validateEphemeralUpdate))
			r.serveBelow(res, "proxy", proxyEndpoint{r, &corev1.PodProxyOptions{}, findPod})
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
	podspec.MergeLabelKeys(p)
	podspec.AdoptAppArmorAnnotations(p)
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
	podspec.ValidateAnnotations(f.At("metadata", "annotations"), p.Annotations, &p.Spec)
	// A template may hold placeholders for these, which admission fills in.
	for at, c := range podspec.Places(f.At("spec"), &p.Spec) {
		if strings.TrimSpace(c.Image) != c.Image {
			at.At("image").Invalid(c.Image, "must not have leading or trailing whitespace")
		}
	}
	for at, volume := range check.Each(f.At("spec", "volumes"), p.Spec.Volumes) {
		if volume.Image != nil {
			at.At("image", "reference").Present(volume.Image.Reference)
		}
		if volume.Ephemeral != nil && p.Name != "" && volume.Name != "" {
			at.At("name").Is(p.Name+"-"+volume.Name, check.DNSSubdomain) // the name of its claim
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
