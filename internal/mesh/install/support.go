package install

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/wire"
)

// An Omission is a setting that has no effect.
type Omission struct {
	Path, Why string
	// Grave says that it is unknown or bears on security, so that it must not be passed over unasked.
	Grave bool
}

func (o Omission) String() string { return o.Path + " " + o.Why }

const unsupported = "is not supported"

// In these lists a path covers all that is below it. The items of a list add nothing to a path.

func under(parents string, children ...string) (paths []string) {
	for parent := range strings.FieldsSeq(parents) {
		for child := range strings.FieldsSeq(strings.Join(children, " ")) {
			paths = append(paths, parent+"."+child)
		}
	}
	return paths
}

const (
	podSettings = "resources.limits resources.requests nodeSelector podAnnotations priorityClassName " +
		"tolerations.key tolerations.operator tolerations.value tolerations.effect tolerations.tolerationSeconds " +
		"affinity.nodeAffinity affinity.podAffinity affinity.podAntiAffinity"
	serviceSettings = "service.type service.ports service.clusterIP service.externalIPs service.loadBalancerIP service.loadBalancerClass " +
		"service.loadBalancerSourceRanges service.externalTrafficPolicy service.sessionAffinity"
	gateways    = "components.ingressGateways components.egressGateways"
	authorizers = "meshConfig.extensionProviders.envoyExtAuthzHttp meshConfig.extensionProviders.envoyExtAuthzGrpc"
)

// everywhere lists the settings that take effect on any cluster.
func everywhere() []string {
	return slices.Concat(
		[]string{"profile", "revision", "values.profile"},
		under("values", inject.Values...),
		under("meshConfig", inject.MeshSettings...),
		under("meshConfig", "accessLogFile trustDomain trustDomainAliases defaultProviders.tracing defaultProviders.accessLogging extensionProviders.name"),
		under(authorizers, "service port timeout pathPrefix failOpen statusOnError includeHeadersInCheck includeRequestHeadersInCheck",
			"includeAdditionalHeadersInCheck headersToUpstreamOnAllow headersToDownstreamOnAllow headersToDownstreamOnDeny"),
		under("meshConfig.extensionProviders.opentelemetry", "service port http.path http.headers grpc.initialMetadata"),
		under(gateways, "name enabled namespace label"),
		under(gateways, under("k8s", podSettings, serviceSettings, "replicaCount serviceAnnotations")...),
	)
}

// inPods lists those that describe the pods of the control plane and of nodes.
func inPods() []string {
	return slices.Concat(
		[]string{"hub", "tag"},
		under("values.global", "hub tag proxy.clusterDomain"),
		under("components.base components.pilot components.cni components.ztunnel", "enabled"),
		under("components.pilot.k8s components.cni.k8s components.ztunnel.k8s values.pilot values.cni values.ztunnel", podSettings),
		under("components.pilot.k8s values.pilot", "replicaCount serviceAnnotations"),
		under("values.cni", "chained cniBinDir cniConfDir cniConfFileName cniNetnsDir excludeNamespaces"),
		under("values.cni.repair", "enabled labelPods deletePods repairPods brokenPodLabelKey brokenPodLabelValue"),
	)
}

// fixed has the settings of which one value is how proa always works.
func fixed() map[string]node {
	return map[string]node{
		"namespace": wire.RootNamespace, "values.global.istioNamespace": wire.RootNamespace, "meshConfig.rootNamespace": wire.RootNamespace,
		"components.pilot.namespace": wire.RootNamespace, "components.cni.namespace": wire.RootNamespace, "components.ztunnel.namespace": wire.RootNamespace,
		"components.base.enabled": true, "components.pilot.enabled": true, "components.cni.enabled": true, "components.ztunnel.enabled": true,
		"values.global.configValidation": true, "values.defaultRevision": "", "values.ztunnel.resourceName": "ztunnel", "values.global.proxy.clusterDomain": "cluster.local",
		"values.pilot.autoscaleEnabled": false, "values.cni.ambient.enabled": true, "values.cni.ambient.dnsCapture": true, "meshConfig.enableAutoMtls": true,
	}
}

// guarding lists the unsupported settings without which the mesh would trust or admit what it was told not to.
func guarding() []string {
	return slices.Concat(
		under("meshConfig", "ca caCertificates certificates meshMTLS tlsDefaults discoverySelectors rootNamespace pathNormalization",
			"defaultServiceExportTo defaultVirtualServiceExportTo defaultDestinationRuleExportTo"),
		under("values.global", "mtls caAddress caName pilotCertProvider networkPolicy istioNamespace"),
		[]string{"namespace"},
	)
}

func covers(paths []string, path string) bool {
	return slices.ContainsFunc(paths, func(p string) bool { return path == p || strings.HasPrefix(path, p+".") })
}

// A sieve takes the settings that have no effect out of a spec.
type sieve struct {
	supported, known []string
	fixed            map[string]node
	omissions        []Omission
}

func newSieve(builtIn bool) *sieve {
	s := &sieve{supported: everywhere(), known: slices.Concat(everywhere(), inPods(), guarding()), fixed: fixed()}
	if !builtIn {
		s.supported = append(s.supported, inPods()...)
	}
	s.known = slices.AppendSeq(s.known, maps.Keys(s.fixed))
	return s
}

// sift returns what is left of the value at a path, which is shown to the user as written.
func (s *sieve) sift(value node, path, written string) node {
	if covers(s.supported, path) {
		return value
	}
	holdsKnown := path == "" || slices.ContainsFunc(s.known, func(p string) bool { return strings.HasPrefix(p, path+".") })
	switch value := value.(type) {
	case tree:
		if holdsKnown {
			left := tree{}
			for _, key := range slices.Sorted(maps.Keys(value)) {
				escaped := strings.ReplaceAll(key, ".", `\.`)
				if kept := s.sift(value[key], strings.TrimPrefix(path+"."+escaped, "."), strings.TrimPrefix(written+"."+escaped, ".")); kept != nil {
					left[key] = kept
				}
			}
			return left
		}
	case []node:
		if holdsKnown {
			left := make([]node, len(value))
			for i, item := range value {
				left[i] = s.sift(item, path, fmt.Sprintf("%s[%s]", written, cmp.Or(nameOf(item), strconv.Itoa(i))))
			}
			return left
		}
	default:
		if only, ok := s.fixed[path]; ok && only == value {
			return nil
		} else if holdsKnown {
			s.omissions = append(s.omissions, Omission{written, "must hold further settings", true})
			return nil
		}
	}
	if !isEmpty(value) {
		s.omissions = append(s.omissions, s.omit(path, written))
	}
	return nil
}

func isEmpty(value node) bool {
	fields, isTree := value.(tree)
	return value == nil || isTree && !slices.ContainsFunc(slices.Collect(maps.Values(fields)), func(n node) bool { return !isEmpty(n) })
}

func (s *sieve) omit(path, written string) Omission {
	const fields = "profile installPackagePath hub tag namespace revision defaultRevision compatibilityVersion meshConfig components values unvalidatedValues"
	why := unsupported
	if only, ok := s.fixed[path]; ok {
		why = fmt.Sprintf("can only be %#v", only)
	}
	switch {
	case !covers(strings.Fields(fields), path):
		return Omission{written, "is not a field of an IstioOperator's spec", true}
	case covers(guarding(), path):
		return Omission{written, why + ", and bears on security", true}
	case covers(inPods(), path):
		why = "has no effect on a proa cluster, whose mesh is built in"
	}
	return Omission{Path: written, Why: why}
}
