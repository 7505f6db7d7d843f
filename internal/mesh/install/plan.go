package install

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/install/layout"
)

// A verb is what a plan does with an object.
type verb string

const (
	create verb = "create"
	update verb = "update"
	remove verb = "delete"
	keep   verb = "keep"  // It is as it should be, and is only waited for.
	leave  verb = "leave" // It is not ours.
)

type step struct {
	verb
	object object
	detail string
}

// A Plan is what would bring a cluster in line.
type Plan struct {
	cluster *Cluster
	stages  [][]step // The steps of one are taken side by side.
}

// PlanInstall changes nothing.
func (c *Cluster) PlanInstall(ctx context.Context, m *Manifest) (*Plan, error) {
	if err := c.checkVersion(); err != nil {
		return nil, err
	}
	plan, wanted := &Plan{cluster: c}, map[string]bool{}
	var reading errgroup.Group
	reading.SetLimit(parallelRequests)
	for _, objects := range m.stages {
		steps := make([]step, len(objects))
		for i, o := range objects {
			wanted[title(o)] = true
			reading.Go(func() (err error) { steps[i], err = c.stepFor(ctx, o); return err })
		}
		plan.stages = append(plan.stages, steps)
	}
	if err := reading.Wait(); err != nil || m.partial {
		return plan, err
	}
	stale, err := c.find(ctx, layout.PartLabel+"="+layout.ByManifest, removable...)
	plan.remove(slices.DeleteFunc(stale, func(o object) bool { return wanted[title(o)] }))
	return plan, err
}

func (c *Cluster) stepFor(ctx context.Context, want object) (step, error) {
	have, err := c.live(ctx, want)
	if have == nil {
		return step{verb: create, object: want}, err
	}
	kind, ours := want.GetKind(), have.GetLabels()[layout.PartLabel] != ""
	switch {
	case kind == "Namespace":
		return step{verb: leave, object: want}, nil
	case !ours && kind == definitionKind:
		return step{verb: leave, object: want}, checkDefinition(have, want)
	case !ours && kind != "ConfigMap":
		return step{}, fmt.Errorf("%s exists, and is not proa's; uninstall the mesh that it belongs to first", title(want))
	case have.GetDeletionTimestamp() != nil:
		return step{}, fmt.Errorf("%s is being deleted; finish that with `proa mesh uninstall`", title(want))
	}
	after, err := c.apply(ctx, want, metav1.DryRunAll)
	if err != nil {
		return step{}, err
	}
	const shown = 3
	changed := differences(have.Object, after.Object, "")
	if len(changed) == 0 {
		return step{verb: keep, object: want}, nil
	} else if len(changed) > shown {
		changed = append(changed[:shown], "...")
	}
	return step{update, want, strings.Join(changed, ", ")}, nil
}

// checkDefinition accepts another's CRD if it serves the version that the control plane reads.
func checkDefinition(have, want object) error {
	var theirs, ours apiextensionsv1.CustomResourceDefinition
	if err := convert(have.Object, &theirs); err != nil {
		return err
	} else if err := convert(want.Object, &ours); err != nil {
		return err
	}
	needed := ours.Spec.Versions[0].Name
	if !slices.ContainsFunc(theirs.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == needed && v.Served }) {
		return fmt.Errorf("the cluster's own %s does not serve %s; upgrade it first", title(have), needed)
	}
	return nil
}

// differences returns the paths at which two values differ.
func differences(before, after node, path string) (paths []string) {
	if slices.Contains([]string{"status", "metadata.managedFields", "metadata.generation", "metadata.resourceVersion"}, path) ||
		strings.HasPrefix(path, "metadata.annotations.deprecated.") || reflect.DeepEqual(before, after) {
		return nil
	}
	oldFields, _ := before.(tree)
	newFields, _ := after.(tree)
	oldItems, _ := before.([]node)
	newItems, _ := after.([]node)
	switch {
	case oldFields != nil && newFields != nil:
		for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(oldFields)), maps.Keys(newFields))))) {
			paths = append(paths, differences(oldFields[key], newFields[key], strings.TrimPrefix(path+"."+key, "."))...)
		}
	case len(oldItems) > 0 && len(oldItems) == len(newItems):
		for i := range oldItems {
			paths = append(paths, differences(oldItems[i], newItems[i], fmt.Sprintf("%s[%d]", path, i))...)
		}
	default:
		paths = []string{path}
	}
	return paths
}

func (s step) changes() bool { return s.verb != keep && s.verb != leave }

// Changes reports whether there are any.
func (p *Plan) Changes() bool { return slices.ContainsFunc(slices.Concat(p.stages...), step.changes) }

// String lists the changes, one on a line.
func (p *Plan) String() string {
	text := fmt.Sprintf("On the cluster at %s:\n", p.cluster.host)
	for _, s := range slices.Concat(p.stages...) {
		if s.changes() {
			text += strings.TrimSuffix(fmt.Sprintf("  %s %s: %s", s.verb, title(s.object), s.detail), ": ") + "\n"
		}
	}
	if !p.Changes() {
		text += "  nothing to change\n"
	}
	return text
}
