// Package why answers two questions: what is wrong with an object (Explain),
// and what would become of a request (Predict).
//
// It only reads, with the caller's permissions. It holds no rule of policy or
// routing: a prediction runs the enforcers' own code on what the proxies hold.
// What it cannot read or know, it says.
package why

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// A Cluster is one that can be asked. It is safe for concurrent use.
type Cluster struct {
	config  *rest.Config
	client  kubernetes.Interface
	dynamic dynamic.Interface
	kinds   discovery.CachedDiscoveryInterface
	mapper  meta.RESTMapper
}

// New makes no request.
func New(config *rest.Config) (*Cluster, error) {
	c := &Cluster{config: rest.CopyConfig(config)}
	c.config.QPS, c.config.WarningHandlerWithContext = -1, rest.NoWarnings{}
	var err error
	if c.client, err = kubernetes.NewForConfig(c.config); err != nil {
		return nil, err
	}
	c.kinds = memory.NewMemCacheClient(c.client.Discovery())
	c.mapper = restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(c.kinds), c.kinds, nil)
	c.dynamic, err = dynamic.NewForConfig(c.config)
	return c, err
}

// A Step is one link of a chain.
type Step struct {
	About string `json:"about"`
	Says  string `json:"says"`
}

// An Answer leads from an object to the cause of its state.
type Answer struct {
	Object    string `json:"object"`
	Namespace string `json:"namespace,omitempty"`
	Healthy   bool   `json:"healthy"`
	Cause     string `json:"cause"`
	Chain     []Step `json:"chain"`
	// Log has the last lines of the container that failed.
	Log    []string `json:"log,omitempty"`
	Advice string   `json:"advice,omitempty"`
}

// An inquiry is the making of one Answer. Each of its steps adds to the chain, and either concludes or asks the next.
type inquiry struct {
	*Cluster
	Answer
	ctx context.Context
}

// Explain takes a kind by any name that kubectl does.
func (c *Cluster) Explain(ctx context.Context, namespace, kind, name string) (Answer, error) {
	mapping, err := c.mapping(kind)
	if err != nil {
		return Answer{}, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	object, err := c.dynamic.Resource(mapping.Resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && namespace != "" {
		return Answer{}, fmt.Errorf("the namespace %s has no %s named %q; choose another with -n", namespace, mapping.GroupVersionKind.Kind, name)
	} else if err != nil {
		return Answer{}, err
	}
	q := &inquiry{Cluster: c, ctx: ctx, Answer: Answer{Object: ref(object.GetKind(), name), Namespace: namespace, Chain: []Step{}}}
	err = q.object(object)
	return q.Answer, err
}

func (c *Cluster) mapping(kind string) (*meta.RESTMapping, error) {
	found, err := c.mapper.KindFor(schema.ParseGroupResource(strings.ToLower(kind)).WithVersion(""))
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the cluster has no kind %q; `kubectl api-resources` lists them", kind)
	} else if err != nil {
		return nil, err
	}
	return c.mapper.RESTMapping(found.GroupKind(), found.Version)
}

func (q *inquiry) object(object *unstructured.Unstructured) error {
	if object.GetDeletionTimestamp() != nil {
		return q.deletion(object)
	}
	ask := map[string]func(*unstructured.Unstructured) error{
		"Pod": typed(q.pod), "Node": typed(q.node), "Service": typed(q.service), "PersistentVolumeClaim": typed(q.claim),
		"Deployment.apps": typed(q.deployment), "ReplicaSet.apps": typed(q.replicaSet), "StatefulSet.apps": typed(q.statefulSet),
		"DaemonSet.apps": typed(q.daemonSet), "Job.batch": typed(q.job), "CronJob.batch": typed(q.cronJob),
		"HorizontalPodAutoscaler.autoscaling": typed(q.autoscaler), "Ingress.networking.k8s.io": typed(q.ingress),
	}[object.GroupVersionKind().GroupKind().String()]
	if ask == nil {
		ask = q.conditions
	}
	return ask(object)
}

func typed[T any](ask func(*T) error) func(*unstructured.Unstructured) error {
	return func(object *unstructured.Unstructured) error {
		var value T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &value); err != nil {
			return err
		}
		return ask(&value)
	}
}

func (q *inquiry) step(kind, name, says string) {
	q.Chain = append(q.Chain, Step{ref(kind, name), says})
}

// conclude and well return nil, so that a step can end with them.
func (q *inquiry) conclude(cause, advice string) error {
	q.Cause, q.Advice = cause, advice
	return nil
}

func (q *inquiry) well(state string) error {
	q.Healthy, q.Cause = true, state
	return nil
}

// kubectl spells a command for the user to run in the inquiry's namespace.
func (q *inquiry) kubectl(words ...string) string {
	if q.Namespace != "" {
		words = append([]string{"-n", q.Namespace}, words...)
	}
	return "`kubectl " + strings.Join(words, " ") + "`"
}

func ref(kind, name string) string { return strings.ToLower(kind) + "/" + name }

// some lists a few names, and counts the rest.
func some(names []string) string {
	const most = 5
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
