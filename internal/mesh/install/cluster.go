package install

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const definitionKind = "CustomResourceDefinition"

// oldestKubernetes has native sidecars, and tokens that name their pod's node.
const oldestKubernetes = "1.30"

// A Cluster is where the mesh is installed.
type Cluster struct {
	// BuiltIn says that it is proa's, and has the mesh already.
	BuiltIn bool

	host, version string
	typed         kubernetes.Interface
	dynamic       dynamic.Interface
	progress      func(string)
}

// Connect finds out what kind of cluster it is. progress is told what is being waited for.
func Connect(config *rest.Config, progress func(string)) (_ *Cluster, err error) {
	c := &Cluster{host: config.Host, progress: progress}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	if c.typed, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	info, err := c.typed.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("reach the cluster at %s: %w", config.Host, err)
	}
	c.version, c.BuiltIn = info.GitVersion, strings.HasSuffix(info.GitVersion, "+proa")
	return c, nil
}

func (c *Cluster) checkVersion() error {
	if version, err := utilversion.ParseGeneric(c.version); err == nil && version.LessThan(utilversion.MustParseGeneric(oldestKubernetes)) {
		return fmt.Errorf("the cluster runs Kubernetes %s, and the mesh needs %s or later", c.version, oldestKubernetes)
	}
	return nil
}

func (c *Cluster) resource(kind schema.GroupVersionKind, namespace string) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(kind) // right for all of ours
	return c.dynamic.Resource(resource).Namespace(namespace)
}

func (c *Cluster) of(o object) dynamic.ResourceInterface {
	return c.resource(o.GroupVersionKind(), o.GetNamespace())
}

// live returns nil if the object does not exist.
func (c *Cluster) live(ctx context.Context, o object) (object, error) {
	found, err := c.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", title(o), err)
	}
	return found, nil
}

func (c *Cluster) apply(ctx context.Context, o object, dryRun ...string) (object, error) {
	stored, err := c.of(o).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: "proa-install", Force: true, DryRun: dryRun})
	if err != nil {
		return nil, fmt.Errorf("apply %s: %w", title(o), err)
	}
	return stored, nil
}

func title(o object) string {
	return o.GetKind() + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}
