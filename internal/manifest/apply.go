package manifest

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The stages in which objects are applied.
const (
	places    = iota // namespaces, and the definitions of kinds
	settings         // what pods need or are admitted by
	workloads        // with the hooks that they serve
	// The kinds that the files define come last, since a hook may have to admit them.
	defined
)

func stageOf(object Object, definitions map[schema.GroupKind]bool) int {
	kind := object.GroupVersionKind().GroupKind()
	switch {
	case definitions[kind]:
		return defined
	case kind == schema.GroupKind{Kind: "Namespace"}, kind == definitionKind:
		return places
	case awaited[kind] != nil, slices.Contains([]string{"admissionregistration.k8s.io", "apiregistration.k8s.io"}, kind.Group):
		return workloads
	}
	return settings
}

// inStages returns the objects in the order in which to apply them.
func inStages(objects []Object) [][]Object {
	definitions := map[schema.GroupKind]bool{}
	for _, object := range objects {
		if object.GroupVersionKind().GroupKind() == definitionKind {
			definitions[schema.GroupKind{Group: text(object, "spec", "group"), Kind: text(object, "spec", "names", "kind")}] = true
		}
	}
	stages := make([][]Object, defined+1)
	for _, object := range objects {
		stage := stageOf(object, definitions)
		stages[stage] = append(stages[stage], object)
	}
	return stages
}

// Apply has write apply each stage. It waits for definitions always, and for workloads if wait is set.
func Apply(ctx context.Context, objects []Object, write func([]Object) error, waiter Waiter, wait bool) error {
	var started []Object
	stages := inStages(objects)
	for stage, members := range stages {
		if len(members) == 0 {
			continue
		}
		// The defined kinds may be what the workloads wait for, so they are held back only by need.
		if stage == defined && wait && slices.ContainsFunc(stages[workloads], isHook) {
			if err := waiter.Await(ctx, slices.DeleteFunc(slices.Clone(started), func(o Object) bool { return !servesHook(o, stages[workloads]) })); err != nil {
				return err
			}
		}
		if err := write(members); err != nil {
			return err
		}
		if stage == places {
			if err := waiter.Await(ctx, members); err != nil {
				return err
			}
		} else if wait {
			started = append(started, members...)
		}
	}
	return waiter.Await(ctx, started)
}

func isHook(object Object) bool { return len(list(object, "webhooks")) > 0 }

// servesHook tells whether an object is in the namespace of a hook's Service.
func servesHook(object Object, all []Object) bool {
	return slices.ContainsFunc(all, func(hooks Object) bool {
		return slices.ContainsFunc(list(hooks, "webhooks"), func(hook Object) bool {
			return text(hook, "clientConfig", "service", "namespace") == namespaceOf(object)
		})
	})
}
