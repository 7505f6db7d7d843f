package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Options are the user's choices.
type Options struct {
	Labels   map[string]string
	Taints   []corev1.Taint
	MaxPods  uint16
	Reserved corev1.ResourceList
}

// Flags binds the options to flags, and gives them their defaults.
func (o *Options) Flags(flags *pflag.FlagSet) {
	o.Labels, o.Reserved = map[string]string{}, corev1.ResourceList{}
	flags.Var(&list{each: o.addLabel}, "node-label", "a label for the node, as `KEY=VALUE`")
	flags.Var(&list{each: o.addTaint}, "node-taint", "a taint that the node has when it first registers, as `KEY[=VALUE]:EFFECT`")
	flags.Uint16Var(&o.MaxPods, "max-pods", 110, "how many pods the node takes")
	flags.Var(&list{each: o.reserve}, "system-reserved", "cpu, memory or ephemeral-storage that pods may not request, as `NAME=AMOUNT`")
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
