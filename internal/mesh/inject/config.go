package inject

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// The ConfigMaps of the root namespace that injection reads.
const (
	// ConfigMap has the keys config and values, and SettingsKey.
	ConfigMap = "istio-sidecar-injector"
	// SettingsKey holds the JSON of Settings, for those who inject outside the cluster.
	SettingsKey = "settings"
	// MeshConfigMap has the key mesh.
	MeshConfigMap = "istio"
)

// Values lists the paths under the key values that take effect, with all that is below them.
var Values = []string{
	"revision", "revisionTags", "global.imagePullPolicy", "global.imagePullSecrets",
	"global.proxy.autoInject", "global.proxy.resources", "global.proxy.logLevel", "global.proxy.statusPort", "global.proxy.holdApplicationUntilProxyStarts",
	"global.proxy.includeIPRanges", "global.proxy.excludeIPRanges", "global.proxy.includeInboundPorts", "global.proxy.excludeInboundPorts",
	"global.proxy.includeOutboundPorts", "global.proxy.excludeOutboundPorts",
	"global.proxy.readinessInitialDelaySeconds", "global.proxy.readinessPeriodSeconds", "global.proxy.readinessFailureThreshold",
	"sidecarInjectorWebhook.enableNamespacesByDefault", "sidecarInjectorWebhook.rewriteAppHTTPProbe", "sidecarInjectorWebhook.injectedAnnotations",
	"sidecarInjectorWebhook.neverInjectSelector", "sidecarInjectorWebhook.alwaysInjectSelector",
}

// MeshSettings lists those of the mesh configuration that sidecars act on.
var MeshSettings = []string{
	"enablePrometheusMerge", "outboundTrafficPolicy.mode", "defaultConfig.concurrency", "defaultConfig.terminationDrainDuration",
	"defaultConfig.holdApplicationUntilProxyStarts", "defaultConfig.proxyMetadata." + dnsCapture,
}

// choices are written under the key config, or among the values.
type choices struct {
	Policy                                    string
	NeverInjectSelector, AlwaysInjectSelector []metav1.LabelSelector
	InjectedAnnotations                       map[string]string
}

type values struct {
	Revision     string
	RevisionTags []string
	Global       struct {
		ImagePullPolicy  corev1.PullPolicy
		ImagePullSecrets []string
		Proxy            struct {
			AutoInject, LogLevel                                                            string
			Resources                                                                       *corev1.ResourceRequirements
			IncludeIPRanges, ExcludeIPRanges, StatusPort                                    *intstr.IntOrString
			IncludeInboundPorts, ExcludeInboundPorts                                        *intstr.IntOrString
			IncludeOutboundPorts, ExcludeOutboundPorts                                      *intstr.IntOrString
			ReadinessInitialDelaySeconds, ReadinessPeriodSeconds, ReadinessFailureThreshold *intstr.IntOrString
		}
	}
	SidecarInjectorWebhook struct {
		choices
		EnableNamespacesByDefault bool
		RewriteAppHTTPProbe       *bool
	}
}

// A Config is what the ConfigMaps say. The zero value is Istio's defaults.
type Config struct {
	// Invalid says why no pod can be injected.
	Invalid error

	values values
	mesh   struct {
		EnablePrometheusMerge *bool
		DefaultConfig         proxyConfig
	}
	disabled      bool
	never, always []labels.Selector
	annotations   map[string]string
}

// ParseConfig reads the data of ConfigMap and of MeshConfigMap, which may be nil.
func ParseConfig(injector, mesh map[string]string) *Config {
	c, own := &Config{annotations: map[string]string{}}, choices{}
	fail := func(configMap, key string, err error) {
		if err != nil {
			c.Invalid = errors.Join(c.Invalid, fmt.Errorf("the key %s of the ConfigMap istio-system/%s: %w", key, configMap, err))
		}
	}
	fail(ConfigMap, "config", yaml.Unmarshal([]byte(injector["config"]), &own))
	fail(ConfigMap, "values", yaml.Unmarshal([]byte(injector["values"]), &c.values))
	fail(MeshConfigMap, "mesh", yaml.Unmarshal([]byte(mesh["mesh"]), &c.mesh))
	policy := cmp.Or(own.Policy, c.values.Global.Proxy.AutoInject, "enabled")
	if c.disabled = policy == "disabled"; !c.disabled && policy != "enabled" {
		fail(ConfigMap, "config", fmt.Errorf("the policy %q is neither enabled nor disabled", policy))
	}
	compile := func(key string, written []metav1.LabelSelector) (selectors []labels.Selector) {
		for _, one := range written {
			selector, err := metav1.LabelSelectorAsSelector(&one)
			if fail(ConfigMap, key, err); err == nil && !selector.Empty() {
				selectors = append(selectors, selector)
			}
		}
		return selectors
	}
	among := c.values.SidecarInjectorWebhook.choices
	c.never = slices.Concat(compile("values", among.NeverInjectSelector), compile("config", own.NeverInjectSelector))
	c.always = slices.Concat(compile("values", among.AlwaysInjectSelector), compile("config", own.AlwaysInjectSelector))
	maps.Copy(c.annotations, among.InjectedAnnotations)
	maps.Copy(c.annotations, own.InjectedAnnotations)
	return c
}

// A Parser is ParseConfig that remembers its last answer.
type Parser struct{ last atomic.Pointer[parsed] }

type parsed struct {
	texts [3]string
	*Config
}

// Parse is safe for concurrent use.
func (p *Parser) Parse(injector, mesh map[string]string) *Config {
	texts, last := [3]string{injector["config"], injector["values"], mesh["mesh"]}, p.last.Load()
	if last == nil || last.texts != texts {
		last = &parsed{texts, ParseConfig(injector, mesh)}
		p.last.Store(last)
	}
	return last.Config
}

// defaults returns the values that stand in for a pod's annotations, under those names.
func (c *Config) defaults() map[string]string {
	proxy, found := &c.values.Global.Proxy, map[string]string{}
	for key, value := range map[string]*intstr.IntOrString{
		trafficPrefix + "includeOutboundIPRanges": proxy.IncludeIPRanges, trafficPrefix + "excludeOutboundIPRanges": proxy.ExcludeIPRanges,
		trafficPrefix + "includeInboundPorts": proxy.IncludeInboundPorts, trafficPrefix + "excludeInboundPorts": proxy.ExcludeInboundPorts,
		trafficPrefix + "includeOutboundPorts": proxy.IncludeOutboundPorts, trafficPrefix + "excludeOutboundPorts": proxy.ExcludeOutboundPorts,
		statusPortAnnotation: proxy.StatusPort, readinessPrefix + "initialDelaySeconds": proxy.ReadinessInitialDelaySeconds,
		readinessPrefix + "periodSeconds": proxy.ReadinessPeriodSeconds, readinessPrefix + "failureThreshold": proxy.ReadinessFailureThreshold,
	} {
		if value != nil {
			found[key] = value.String()
		}
	}
	for key, value := range map[string]*bool{rewriteAnnotation: c.values.SidecarInjectorWebhook.RewriteAppHTTPProbe, mergeAnnotation: c.mesh.EnablePrometheusMerge} {
		if value != nil {
			found[key] = fmt.Sprint(*value)
		}
	}
	if proxy.LogLevel != "" {
		found[logLevelAnnotation] = proxy.LogLevel
	}
	return found
}
