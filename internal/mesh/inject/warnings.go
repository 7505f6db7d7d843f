package inject

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func ofInjection(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(domain, "sidecar.istio.io") || domain == "proxy.istio.io" || domain == "inject.istio.io" || domain == "prometheus.istio.io" ||
		key == "istio.io/reroute-virtual-interfaces"
}

// Warnings says which of a pod's annotations for its sidecar have no effect, or would have it refused.
func Warnings(template *corev1.PodTemplateSpec) (found []string) {
	var r reader
	for key, value := range template.Annotations {
		if ofInjection(key) {
			if r.left == nil {
				r.left = map[string]string{}
			}
			r.left[key] = value
		}
	}
	for _, containers := range [][]corev1.Container{template.Spec.InitContainers, template.Spec.Containers} {
		for i := range containers {
			if c := &containers[i]; c.Name == ProxyContainer && c.Image == autoImage && (len(c.Command)+len(c.Args) > 0 || runsProgram(c.Lifecycle)) {
				found = append(found, "the command, arguments and exec hooks of the container istio-proxy have no effect in proa")
			}
		}
	}
	if r.left == nil {
		return found
	}
	if o := r.options(&Config{}); o.gateway && len(o.selection) > 0 {
		found = append(found, "the annotations under "+trafficPrefix+" have no effect on a gateway, of which nothing is captured")
	}
	if r.err != nil {
		for line := range strings.Lines(r.err.Error()) {
			found = append(found, strings.TrimSpace(line)+"; a pod that is to have a sidecar is refused")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.left)) {
		if why := whyIdle(key, r.left[key]); why != "" {
			found = append(found, "the annotation "+key+" has no effect"+why)
		}
	}
	for _, field := range idleProxyConfig(template.Annotations[proxyConfigAnnotation]) {
		found = append(found, fmt.Sprintf("%s in the annotation %s has no effect in proa", field, proxyConfigAnnotation))
	}
	return found
}

// whyIdle returns nothing for an annotation that asks for what is done in any case.
func whyIdle(key, value string) string {
	switch key {
	case injectLabel, statusAnnotation, overridesAnnotation:
		return ""
	case sidecarPrefix + "nativeSidecar":
		if value == "true" {
			return ""
		}
		return ": the sidecar is always a native one"
	case sidecarPrefix + "interceptionMode":
		if value == "REDIRECT" {
			return ""
		}
		return ": traffic is always captured as with REDIRECT"
	}
	return " in proa"
}

func idleProxyConfig(text string) (fields []string) {
	var written map[string]json.RawMessage
	_ = yaml.Unmarshal([]byte(text), &written) // The options report that.
	for name, value := range written {
		switch name {
		case "concurrency", "terminationDrainDuration":
		case "holdApplicationUntilProxyStarts":
			if string(value) != "true" {
				fields = append(fields, name)
			}
		case "proxyMetadata":
			var variables map[string]json.RawMessage
			_ = json.Unmarshal(value, &variables) // Likewise.
			for variable := range variables {
				if variable != dnsCapture {
					fields = append(fields, name+"."+variable)
				}
			}
		default:
			fields = append(fields, name)
		}
	}
	slices.Sort(fields)
	return fields
}

// NamespaceWarnings says if a namespace's labels may not do what they seem to.
func NamespaceWarnings(namespace *corev1.Namespace) []string {
	choice, chosen := namespace.Labels[namespaceLabel]
	revision, revised := namespace.Labels[RevisionLabel]
	switch {
	case chosen && choice != "enabled" && choice != "disabled":
		return []string{fmt.Sprintf("the label %s is %q, so no pod here gets a sidecar; write enabled", namespaceLabel, choice)}
	case (choice == "enabled" || revised) && slices.Contains(systemNamespaces, namespace.Name):
		return []string{"no pod of " + namespace.Name + " gets a sidecar"}
	case !chosen && revised && revision != defaultRevision:
		return []string{fmt.Sprintf("pods here get a sidecar only if the mesh has the revision or tag %q; the built-in one is default, and takes more by `proa mesh install --set revision=NAME`", revision)}
	}
	return nil
}

// ServiceWarnings says if a Service tries to hide from sidecars.
func ServiceWarnings(service *corev1.Service) []string {
	const exportTo = "networking.istio.io/exportTo"
	if to, ok := service.Annotations[exportTo]; ok && to != "*" {
		return []string{"the annotation " + exportTo + " has no effect in proa: every namespace sees the Service"}
	}
	return nil
}
