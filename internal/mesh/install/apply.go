package install

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/await"
)

const (
	parallelRequests = 8
	lookInterval     = 250 * time.Millisecond
	// diagnosisTimeout is how long finding out why may take, once the wait is over.
	diagnosisTimeout = 10 * time.Second
)

// Apply carries the plan out, and returns once all of it is ready or gone. It can be planned and applied again after a failure.
func (p *Plan) Apply(ctx context.Context) error {
	for _, steps := range p.stages {
		// A pod must find its account and its rights.
		for _, late := range []func(step) bool{isNamespace, func(s step) bool { return !isNamespace(s) && !hasPods(s.object) }, func(s step) bool { return hasPods(s.object) }} {
			var writing errgroup.Group
			writing.SetLimit(parallelRequests)
			for _, s := range steps {
				if late(s) {
					writing.Go(func() error { return p.cluster.take(ctx, s) })
				}
			}
			if err := writing.Wait(); err != nil {
				return err
			}
		}
		if err := p.cluster.await(ctx, steps); err != nil {
			return err
		}
	}
	return nil
}

func isNamespace(s step) bool { return s.object.GetKind() == "Namespace" }

func hasPods(o object) bool { return o.GetKind() == "Deployment" || o.GetKind() == "DaemonSet" }

func (c *Cluster) take(ctx context.Context, s step) (err error) {
	switch s.verb {
	case create, update:
		_, err = c.apply(ctx, s.object)
	case remove:
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(s.object.GetUID())}}
		if hasPods(s.object) {
			options.PropagationPolicy = new(metav1.DeletePropagationForeground)
		}
		if err = c.of(s.object).Delete(ctx, s.object.GetName(), options); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete %s: %w", title(s.object), err)
		}
		return nil
	}
	return err
}

func (c *Cluster) await(ctx context.Context, steps []step) error {
	steps = slices.Clone(steps)
	for said := map[object]string{}; ; {
		steps = slices.DeleteFunc(steps, func(s step) bool {
			lack := c.lack(ctx, s)
			if ctx.Err() != nil {
				return false
			}
			if before, spoken := said[s.object]; hasPods(s.object) && (lack != before || !spoken) {
				c.progress(title(s.object) + ": " + s.state(lack))
			}
			said[s.object] = lack
			return lack == ""
		})
		if len(steps) == 0 {
			return nil
		} else if await.Pause(ctx, lookInterval) {
			continue
		}
		diagnosing, cancel := context.WithTimeout(context.WithoutCancel(ctx), diagnosisTimeout)
		defer cancel()
		lines := []string{""}
		for _, s := range steps {
			lines = append(append(lines, title(s.object)+": "+s.state(c.lack(diagnosing, s))), c.diagnose(diagnosing, s.object)...)
		}
		return fmt.Errorf("%w; running the command again goes on from here%s", context.Cause(ctx), strings.Join(lines, "\n  "))
	}
}

func (s step) state(lack string) string {
	switch {
	case lack != "":
		return lack
	case s.verb == remove:
		return "deleted"
	}
	return "ready"
}
