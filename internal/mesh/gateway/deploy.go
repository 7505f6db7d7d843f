package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/loop"
)

// renderedAnnotation is a digest of an object as it was last rendered. An object
// is written only when that changes, so autoscalers and webhooks meet no resistance.
const renderedAnnotation = "proa/rendered"

func (p *proxy) key() loop.Key { return loop.Key{Namespace: p.Namespace, Name: "proxies/" + p.Name} }

// deploy plans the proxy's objects. Those of a Gateway go when it does, as its dependents.
func (c *compiler) deploy(p *proxy) {
	if p.rejection != nil {
		return
	}
	want, invalid := c.renderObjects(p)
	var actions []loop.Action
	if get[*corev1.Namespace](c.world, "", p.Namespace) == nil && p.gateway == nil {
		actions = append(actions, loop.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.Namespace}}))
	}
	actions = slices.Concat(actions,
		converge(c, p, want.account, func(have *corev1.ServiceAccount) {
			have.ImagePullSecrets, have.AutomountServiceAccountToken = want.account.ImagePullSecrets, want.account.AutomountServiceAccountToken
		}),
		converge(c, p, want.service, func(have *corev1.Service) { have.Spec = want.service.Spec }), // The API keeps what it allocated.
		converge(c, p, want.deployment, func(have *appsv1.Deployment) {
			replicas := cmp.Or(want.deployment.Spec.Replicas, have.Spec.Replicas)
			have.Spec = want.deployment.Spec
			have.Spec.Replicas = replicas
		}))
	if p.undeployed = cmp.Or(p.undeployed, invalid); p.undeployed == nil && len(actions) > 0 {
		c.actions[p.key()] = append(c.actions[p.key()], actions...)
	}
}

func converge[T loop.Object](c *compiler, p *proxy, want T, update func(have T)) []loop.Action {
	data, _ := json.Marshal(want) // The API's own types always encode.
	digest := fmt.Sprintf("%.8x", sha256.Sum256(data))
	annotations := want.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[renderedAnnotation] = digest
	want.SetAnnotations(annotations)
	switch have := get[T](c.world, p.Namespace, want.GetName()); {
	case reflect.ValueOf(have).IsNil():
		return []loop.Action{loop.Create(want)}
	case !p.owns(have):
		p.undeployed = faultf("NoResources", "the %s %s is not this Gateway's; delete it, or rename the Gateway", reflect.TypeOf(have).Elem().Name(), want.GetName())
	case have.GetAnnotations()[renderedAnnotation] != digest:
		changed := have.DeepCopyObject().(T)
		changed.SetLabels(want.GetLabels())
		changed.SetAnnotations(annotations)
		update(changed)
		return []loop.Action{loop.Update(changed)}
	}
	return nil
}

// withdraw deletes the objects of a proxy that has no Gateway to take them along.
func (c *compiler) withdraw(p *proxy) {
	for _, object := range []loop.Object{
		get[*appsv1.Deployment](c.world, p.Namespace, p.Name), get[*corev1.Service](c.world, p.Namespace, p.Name), get[*corev1.ServiceAccount](c.world, p.Namespace, p.Name),
	} {
		if !reflect.ValueOf(object).IsNil() && p.owns(object) && object.GetDeletionTimestamp() == nil {
			c.actions[p.key()] = append(c.actions[p.key()], loop.Delete(object))
		}
	}
}
