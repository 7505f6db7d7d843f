package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/node/eviction"
	"cluster.local/proa/internal/node/podspec"
)

// Options are the user's choices.
type Options struct {
	Labels             map[string]string
	Taints             []corev1.Taint
	MaxPods            uint16
	Reserved           corev1.ResourceList
	UnsafeSysctls      []string
	StaticPodDir       string
	Thresholds         []eviction.Threshold
	PressureTransition time.Duration
	ImageCeiling       uint8
	ExternalCloud      bool
	ProviderID         string
}

// Flags binds the options to flags, and gives them their defaults.
func (o *Options) Flags(flags *pflag.FlagSet) {
	o.Labels, o.Reserved = map[string]string{}, corev1.ResourceList{}
	flags.Var(&list{each: o.addLabel}, "node-label", "a label for the node, as `KEY=VALUE`")
	flags.Var(&list{each: o.addTaint}, "node-taint", "a taint that the node has when it first registers, as `KEY[=VALUE]:EFFECT`")
	o.cloudFlags(flags)
	flags.Uint16Var(&o.MaxPods, "max-pods", 110, "how many pods the node takes")
	flags.Var(&list{each: o.reserve}, "system-reserved", "cpu, memory or ephemeral-storage that pods may not request, as `NAME=AMOUNT`")
	flags.Var(&list{each: o.allowSysctl}, "allowed-unsafe-sysctls", "a sysctl that pods may set, as a `NAME` or a prefix that ends in *")
	flags.StringVar(&o.StaticPodDir, "static-pod-dir", "", "the folder of the node's own pods (default "+manifests+"; in a local cluster, the node's lib/proa/manifests)")
	flags.Var(&list{each: o.addThreshold}, "eviction-hard", "evict pods when the node has less left, as `SIGNAL<AMOUNT` (default "+machineThresholds+"; in a local cluster "+localThresholds+")")
	flags.DurationVar(&o.PressureTransition, "eviction-pressure-transition-period", 5*time.Minute, "how long the node stays under pressure after its cause is gone")
	flags.Uint8Var(&o.ImageCeiling, "image-gc-high-threshold", 0, "how full, in `PERCENT`, the disk may get before unused images go (default 85; in a local cluster 100, so only under pressure)")
}

const (
	manifests         = "/etc/proa/manifests"
	machineThresholds = "memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%"
	// A local cluster shares its disk with its user, who may well have filled most of it.
	localThresholds = "memory.available<100Mi,nodefs.available<200Mi"
)

// WithDefaults fills in what depends on the kind of node. A local one has a folder of its own.
func (o Options) WithDefaults(local bool, dataDir string) (Options, error) {
	dir, thresholds, ceiling := manifests, machineThresholds, uint8(85)
	if local {
		dir, thresholds, ceiling = filepath.Join(dataDir, "manifests"), localThresholds, 100
	}
	o.StaticPodDir, o.ImageCeiling = cmp.Or(o.StaticPodDir, dir), cmp.Or(o.ImageCeiling, ceiling)
	switch {
	case !filepath.IsAbs(o.StaticPodDir):
		return o, fmt.Errorf("--static-pod-dir %s is not an absolute path", o.StaticPodDir)
	case o.ImageCeiling > 100:
		return o, errors.New("--image-gc-high-threshold is at most 100")
	case len(o.Thresholds) == 0:
		err := (&list{each: o.addThreshold}).Set(thresholds)
		return o, err
	}
	return o, nil
}

func (o *Options) addThreshold(item string) error {
	threshold, err := eviction.ParseThreshold(item)
	o.Thresholds = append(o.Thresholds, threshold)
	return err
}

func (o *Options) allowSysctl(item string) error {
	if podspec.SysctlNamespace(item) == "" {
		return fmt.Errorf("%q is the whole machine's; a pod has only net.*, kernel.shm*, kernel.msg*, kernel.sem and fs.mqueue.* to itself", item)
	}
	o.UnsafeSysctls = append(o.UnsafeSysctls, item)
	return nil
}

// A list is a flag that may be repeated, or hold several items between commas.
type list struct {
	each  func(item string) error
	items []string
}

func (l *list) Type() string   { return "stringSlice" }
func (l *list) String() string { return strings.Join(l.items, ",") }

func (l *list) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		if err := l.each(item); err != nil {
			return err
		}
		l.items = append(l.items, item)
	}
	return nil
}

func checkLabel(key, value string) error {
	if problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(problems) > 0 {
		return errors.New(problems[0])
	}
	return nil
}

func (o *Options) addLabel(item string) error {
	key, value, _ := strings.Cut(item, "=")
	o.Labels[key] = value
	return checkLabel(key, value)
}

func (o *Options) addTaint(item string) error {
	label, effect, _ := strings.Cut(item, ":")
	key, value, _ := strings.Cut(label, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	if !slices.Contains([]corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, taint.Effect) {
		return errors.New("a taint must end in :NoSchedule, :PreferNoSchedule or :NoExecute")
	}
	o.Taints = append(o.Taints, taint)
	return checkLabel(key, value)
}

func (o *Options) reserve(item string) error {
	name, text, _ := strings.Cut(item, "=")
	known := map[string]bool{"cpu": true, "memory": true, "ephemeral-storage": true}
	amount, err := resource.ParseQuantity(text)
	if !known[name] {
		return fmt.Errorf("%q is not one of %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	} else if err != nil || amount.Sign() < 0 {
		return fmt.Errorf("%q is not an amount such as 500m or 1Gi", text)
	}
	o.Reserved[corev1.ResourceName(name)] = amount
	return nil
}
