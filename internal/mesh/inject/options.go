package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/route"
)

const (
	sidecarPrefix   = "sidecar.istio.io/"
	trafficPrefix   = "traffic." + sidecarPrefix
	readinessPrefix = "readiness.status." + sidecarPrefix

	templatesAnnotation   = "inject.istio.io/templates"
	proxyConfigAnnotation = "proxy.istio.io/config"
	mergeAnnotation       = "prometheus.istio.io/merge-metrics"
	statusPortAnnotation  = "status." + sidecarPrefix + "port"
	rewriteAnnotation     = sidecarPrefix + "rewriteAppHTTPProbers"
	logLevelAnnotation    = sidecarPrefix + "logLevel"

	dnsCapture = "ISTIO_META_DNS_CAPTURE"
)

// options are what a pod's annotations ask of its proxy.
type options struct {
	gateway, relay      bool
	rewrite, merge, dns bool
	image               string
	flags, selection    []string
	env                 []corev1.EnvVar
	statusPort          int32
	readiness           corev1.Probe
	resources           corev1.ResourceRequirements
	userVolumes         []corev1.Volume
	userMounts          []corev1.VolumeMount
}

// proxyConfig is the part of Istio's ProxyConfig that takes effect.
type proxyConfig struct {
	Concurrency              *int
	TerminationDrainDuration string
	ProxyMetadata            map[string]string
}

// A reader takes annotations one by one. What is left at the end has had no effect.
type reader struct {
	left map[string]string
	err  error
}

// read calls use if the annotation is there.
func (r *reader) read(key string, use func(value string) error) {
	value, ok := r.left[key]
	if !ok {
		return
	}
	delete(r.left, key)
	if err := use(strings.TrimSpace(value)); err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("the annotation %s: %w", key, err))
	}
}

func truth(into *bool) func(string) error {
	return func(value string) (err error) {
		if *into, err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf("%q is neither true nor false", value)
		}
		return nil
	}
}

func number(into *int32) func(string) error {
	return func(value string) error {
		n, err := strconv.ParseUint(value, 10, 16)
		if *into = int32(n); err != nil {
			return fmt.Errorf("%q is not a number from 0 to 65535", value)
		}
		return nil
	}
}

func readOptions(pod *corev1.Pod, config *Config) (options, error) {
	r := &reader{left: config.defaults()}
	maps.Copy(r.left, pod.Annotations)
	o := r.options(config)
	o.dns = o.dns && cmp.Or(pod.Spec.DNSPolicy, corev1.DNSClusterFirst) != corev1.DNSDefault && pod.Spec.DNSPolicy != corev1.DNSNone
	return o, r.err
}

func (r *reader) options(config *Config) options {
	o := options{rewrite: true, merge: true, dns: true, statusPort: route.MetricsPort, readiness: corev1.Probe{PeriodSeconds: 15, TimeoutSeconds: 3, FailureThreshold: 4}}
	r.read(templatesAnnotation, o.chooseTemplates)
	r.read(rewriteAnnotation, truth(&o.rewrite))
	r.read(mergeAnnotation, truth(&o.merge))
	r.read(statusPortAnnotation, number(&o.statusPort))
	r.read(readinessPrefix+"initialDelaySeconds", number(&o.readiness.InitialDelaySeconds))
	r.read(readinessPrefix+"periodSeconds", number(&o.readiness.PeriodSeconds))
	r.read(readinessPrefix+"failureThreshold", number(&o.readiness.FailureThreshold))
	r.read(logLevelAnnotation, o.chooseLevel)
	r.read(sidecarPrefix+"proxyImage", func(value string) error { o.image = value; return nil })
	r.read(sidecarPrefix+"userVolume", func(value string) error {
		return named(value, &o.userVolumes, func(v *corev1.Volume) *string { return &v.Name })
	})
	r.read(sidecarPrefix+"userVolumeMount", func(value string) error {
		return named(value, &o.userMounts, func(m *corev1.VolumeMount) *string { return &m.Name })
	})
	for _, name := range capture.Selectors {
		r.read(trafficPrefix+name, func(value string) error {
			o.selection = append(o.selection, name+"="+value)
			_, err := capture.Select([]string{name + "=" + value})
			return errors.Unwrap(err)
		})
	}
	o.resources = r.resources(config)
	merged := config.mesh.DefaultConfig
	merged.ProxyMetadata = maps.Clone(merged.ProxyMetadata)
	if merged.Concurrency != nil {
		merged.Concurrency = new(*merged.Concurrency)
	}
	r.read(proxyConfigAnnotation, func(value string) error { return yaml.Unmarshal([]byte(value), &merged) })
	r.err = errors.Join(r.err, o.configure(merged))
	return o
}

func (o *options) chooseTemplates(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		switch name = strings.TrimSpace(name); name {
		case "sidecar", "":
		case "gateway":
			o.gateway = true
		case "grpc-agent":
			o.relay = true
		default:
			return fmt.Errorf("there is no template %q; proa has sidecar, gateway and grpc-agent", name)
		}
	}
	return nil
}

func (o *options) chooseLevel(name string) error {
	level, ok := map[string]string{
		"trace": "debug", "debug": "debug", "info": "info", "warning": "warn", "warn": "warn", "error": "error", "critical": "error", "off": "error",
	}[strings.ToLower(name)]
	if !ok {
		return fmt.Errorf("%q is none of trace, debug, info, warning, error, critical and off", name)
	}
	o.flags = append(o.flags, "--log-level="+level)
	return nil
}

func (o *options) configure(p proxyConfig) error {
	if p.Concurrency != nil && *p.Concurrency > 0 {
		o.env = append(o.env, corev1.EnvVar{Name: "GOMAXPROCS", Value: strconv.Itoa(*p.Concurrency)})
	}
	o.dns = !strings.EqualFold(p.ProxyMetadata[dnsCapture], "false")
	if text := p.TerminationDrainDuration; text != "" {
		if drain, err := time.ParseDuration(text); err != nil || drain < 0 {
			return fmt.Errorf("the terminationDrainDuration %q is not a time such as 5s", text)
		}
		o.flags = append(o.flags, "--drain="+text)
	}
	return nil
}

// named reads Istio's JSON for volumes or mounts: an object with a member for each, or a list.
func named[T any](text string, into *[]T, name func(*T) *string) error {
	if strings.HasPrefix(text, "[") {
		return json.Unmarshal([]byte(text), into)
	}
	var members map[string]T
	if err := json.Unmarshal([]byte(text), &members); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		member := members[key]
		*name(&member) = cmp.Or(*name(&member), key)
		*into = append(*into, member)
	}
	return nil
}

// resources are the annotations' alone if there is any, as in Istio.
func (r *reader) resources(config *Config) (asked corev1.ResourceRequirements) {
	for _, field := range []struct {
		annotation string
		list       *corev1.ResourceList
		name       corev1.ResourceName
	}{
		{"proxyCPU", &asked.Requests, corev1.ResourceCPU}, {"proxyMemory", &asked.Requests, corev1.ResourceMemory},
		{"proxyCPULimit", &asked.Limits, corev1.ResourceCPU}, {"proxyMemoryLimit", &asked.Limits, corev1.ResourceMemory},
	} {
		r.read(sidecarPrefix+field.annotation, func(value string) error {
			quantity, err := resource.ParseQuantity(value)
			if err != nil {
				return fmt.Errorf("%q is not a quantity such as 100m or 128Mi", value)
			} else if *field.list == nil {
				*field.list = corev1.ResourceList{}
			}
			(*field.list)[field.name] = quantity
			return nil
		})
	}
	if asked.Requests != nil || asked.Limits != nil {
		return asked
	}
	return *cmp.Or(config.values.Global.Proxy.Resources, &corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("1Gi")},
	})
}
