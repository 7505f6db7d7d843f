package install

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
)

// DefaultImage is what `make image` calls its image.
const DefaultImage = defaultHub + "/proa:" + defaultTag

const defaultHub, defaultTag = "localhost", "latest"

// profiles are overlays under all others, by Istio's names.
var profiles = map[string]string{
	"ambient": `spec: {components: {base: {enabled: true}, pilot: {enabled: true}, cni: {enabled: true}, ztunnel: {enabled: true}}}`,
	"default": `spec: {components: {base: {enabled: true}, pilot: {enabled: true}}}`,
	"minimal": `spec: {components: {base: {enabled: true}, pilot: {enabled: true}}}`,
	"demo": `spec: {components: {base: {enabled: true}, pilot: {enabled: true}, egressGateways: [{name: istio-egressgateway, enabled: true}]},
  meshConfig: {accessLogFile: /dev/stdout}}`,
	"empty": `spec: {}`,
}

// A spec holds the settings that take effect.
type spec struct {
	Hub        string  `json:"hub"`
	Tag        tagText `json:"tag"`
	Components struct {
		Base            component     `json:"base"`
		Pilot           component     `json:"pilot"`
		CNI             component     `json:"cni"`
		Ztunnel         component     `json:"ztunnel"`
		IngressGateways []gatewaySpec `json:"ingressGateways"`
		EgressGateways  []gatewaySpec `json:"egressGateways"`
	} `json:"components"`
	Values struct {
		Global struct {
			ImagePullPolicy  corev1.PullPolicy `json:"imagePullPolicy"`
			ImagePullSecrets []string          `json:"imagePullSecrets"`
			Proxy            struct {
				ClusterDomain string `json:"clusterDomain"`
			} `json:"proxy"`
		} `json:"global"`
		CNI cniValues `json:"cni"`
	} `json:"values"`

	image        string
	mesh, values tree
	omissions    []Omission
}

type component struct {
	Enabled bool     `json:"enabled"`
	K8s     workload `json:"k8s"`
}

type gatewaySpec struct {
	Name      string            `json:"name"`
	Namespace string            `json:"namespace"`
	Enabled   *bool             `json:"enabled"`
	Label     map[string]string `json:"label"`
	K8s       workload          `json:"k8s"`
}

type workload struct {
	ReplicaCount       *int32                       `json:"replicaCount"`
	Resources          *corev1.ResourceRequirements `json:"resources"`
	NodeSelector       map[string]string            `json:"nodeSelector"`
	Tolerations        []corev1.Toleration          `json:"tolerations"`
	Affinity           *corev1.Affinity             `json:"affinity"`
	PodAnnotations     map[string]word              `json:"podAnnotations"`
	PriorityClassName  string                       `json:"priorityClassName"`
	ServiceAnnotations map[string]word              `json:"serviceAnnotations"`
	Service            corev1.ServiceSpec           `json:"service"`
}

type cniValues struct {
	Chained           bool     `json:"chained"`
	BinDir            string   `json:"cniBinDir"`
	ConfDir           string   `json:"cniConfDir"`
	ConfFileName      string   `json:"cniConfFileName"`
	NetnsDir          string   `json:"cniNetnsDir"`
	ExcludeNamespaces []string `json:"excludeNamespaces"`
	Repair            struct {
		Enabled    bool   `json:"enabled"`
		LabelPods  bool   `json:"labelPods"`
		DeletePods bool   `json:"deletePods"`
		RepairPods bool   `json:"repairPods"`
		LabelKey   string `json:"brokenPodLabelKey"`
		LabelValue word   `json:"brokenPodLabelValue"`
	} `json:"repair"`
}

const defaults = `spec: {values: {global: {imagePullPolicy: IfNotPresent, proxy: {clusterDomain: cluster.local}}, cni: {
  chained: true, cniBinDir: /opt/cni/bin, cniConfDir: /etc/cni/net.d, cniNetnsDir: /var/run/netns, excludeNamespaces: [kube-system],
  repair: {enabled: true, repairPods: true, brokenPodLabelKey: cni.istio.io/uninitialized, brokenPodLabelValue: "true"}}}}`

// A word is text that may have been written as a number or a truth value.
type word string

func (w *word) UnmarshalJSON(text []byte) error {
	if *w = word(text); strings.IndexAny(string(text), `"[{`) == 0 {
		return json.Unmarshal(text, (*string)(w))
	}
	return nil
}

func words(from map[string]word) map[string]string {
	plain := map[string]string{}
	for key, value := range from {
		plain[key] = string(value)
	}
	return plain
}

// A tagText is not a fraction, whose last zeros YAML has already dropped.
type tagText word

func (t *tagText) UnmarshalJSON(text []byte) error {
	if text[0] != '"' && strings.Contains(string(text), ".") {
		return fmt.Errorf("tag was read as the number %s; put it in quotes", text)
	}
	return (*word)(t).UnmarshalJSON(text)
}

func at(from tree, path ...string) (value node) {
	value = from
	for _, key := range path {
		fields, _ := value.(tree)
		value = fields[key]
	}
	return value
}

// alias lays the setting at one path under that at another, which means the same.
func alias(all tree, from, to string) {
	if value := at(all, stepsOf(from)...); value != nil {
		if over := at(all, stepsOf(to)...); over != nil {
			value = merged(runtime.DeepCopyJSONValue(value), over)
		}
		_, _ = put(all, stepsOf(to), value) // What is in the way has been named, or fails to convert.
	}
}

func resolve(overlay Overlay, options Options) (*spec, error) {
	written := runtime.DeepCopyJSON(overlay)
	alias(written, "values.meshConfig", "meshConfig")
	if values, ok := written["values"].(tree); ok {
		delete(values, "meshConfig")
	}
	sieve := newSieve(options.BuiltIn)
	written = sieve.sift(written, "", "").(tree)
	s := &spec{omissions: sieve.omissions}
	for _, pair := range [][2]string{
		{"values.profile", "profile"}, {"values.global.hub", "hub"}, {"values.global.tag", "tag"}, {"revision", "values.revision"},
		{"values.pilot", "components.pilot.k8s"}, {"values.cni", "components.cni.k8s"}, {"values.ztunnel", "components.ztunnel.k8s"},
	} {
		alias(written, pair[0], pair[1])
	}
	if written["profile"] == nil {
		written["profile"] = "ambient"
	}
	profile, known := profiles[fmt.Sprint(written["profile"])]
	if !known {
		return s, fmt.Errorf("the profile %v is not supported; choose ambient, default, demo, minimal or empty", written["profile"])
	}
	all := Overlay{}
	if err := errors.Join(all.Parse([]byte(defaults)), all.Parse([]byte(profile))); err != nil {
		return s, err
	}
	merge(all, written)
	if err := convert(all, s); err != nil {
		return s, err
	}
	for _, section := range []string{"meshConfig", "values"} {
		if !s.Components.Pilot.Enabled && !isEmpty(written[section]) {
			s.omit(section, "has no effect without components.pilot")
		}
	}
	s.mesh, _ = all["meshConfig"].(tree)
	s.values, _ = all["values"].(tree)
	return s, errors.Join(s.chooseImage(options), s.validate())
}

func (s *spec) omit(path, why string) {
	s.omissions = append(s.omissions, Omission{Path: path, Why: why})
}

func (s *spec) chooseImage(options Options) error {
	istios := regexp.MustCompile(`^((docker\.io/)?istio|gcr\.io/istio-\w+|registry\.istio\.io(/.*)?)/?$`)
	switch {
	case options.BuiltIn && options.Image != "":
		s.omit("--image", "has no effect on a proa cluster, whose mesh is built in")
	case options.Image != "" && s.Hub+string(s.Tag) != "":
		s.omit("hub and tag", "have no effect beside --image")
	case istios.MatchString(s.Hub):
		s.omit("hub", "has Istio's images and not proa's; it and tag have no effect")
		s.Hub, s.Tag = "", ""
	}
	s.image = cmp.Or(options.Image, strings.TrimSuffix(cmp.Or(s.Hub, defaultHub), "/")+"/proa:"+cmp.Or(string(s.Tag), defaultTag))
	if _, err := name.ParseReference(s.image); err != nil {
		return fmt.Errorf("%q is not the name of an image", s.image)
	}
	return nil
}

func (s *spec) validate() (err error) {
	require := func(holds bool, complaint string) {
		if !holds {
			err = errors.Join(err, errors.New(complaint))
		}
	}
	parts, cni := &s.Components, s.Values.CNI
	require(parts.CNI.Enabled || !parts.Ztunnel.Enabled, "components.ztunnel needs components.cni: enable both, or neither")
	require(parts.Pilot.Enabled || !parts.CNI.Enabled, "components.cni needs components.pilot: enable both, or neither")
	require(slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever, ""}, s.Values.Global.ImagePullPolicy),
		"values.global.imagePullPolicy must be Always, IfNotPresent or Never")
	require(path.IsAbs(cni.BinDir) && path.IsAbs(cni.ConfDir) && path.IsAbs(cni.NetnsDir), "values.cni.cniBinDir, cniConfDir and cniNetnsDir must be absolute paths")
	require(len(validation.IsQualifiedName(cni.Repair.LabelKey))+len(validation.IsValidLabelValue(string(cni.Repair.LabelValue))) == 0,
		"values.cni.repair.brokenPodLabelKey and brokenPodLabelValue must make a label")
	require(len(validation.IsDNS1123Subdomain(s.Values.Global.Proxy.ClusterDomain)) == 0, "values.global.proxy.clusterDomain must be a DNS name")
	for _, namespace := range cni.ExcludeNamespaces {
		require(len(validation.IsDNS1123Label(namespace)) == 0, fmt.Sprintf("values.cni.excludeNamespaces: %q is not a namespace's name", namespace))
	}
	for _, g := range slices.Concat(parts.IngressGateways, parts.EgressGateways) {
		require(len(validation.IsDNS1035Label(g.Name)) == 0, fmt.Sprintf("a gateway's name must be one that a Service can have, and %q is not", g.Name))
	}
	return err
}
