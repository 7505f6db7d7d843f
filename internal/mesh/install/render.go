// Package install turns IstioOperator files into the objects that run the mesh
// on any Kubernetes, or that configure the one that proa has built in, and
// brings a cluster in line with them.
//
// A setting takes effect or is named. Only objects with layout.PartLabel are
// ever deleted, and CRDs only by a purge.
package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/wire"
)

// Options are what an overlay does not say.
type Options struct {
	Image   string // in place of hub and tag
	BuiltIn bool   // The cluster is proa's.
}

type object = *unstructured.Unstructured

// A Manifest lists objects in stages. Each stage is ready before the next is applied.
type Manifest struct {
	stages [][]object
	// partial says that it has no control plane, and so adds to what is installed.
	partial bool
	failure error
}

// Render returns the manifest for an overlay, and the settings that have no part in it.
func Render(overlay Overlay, options Options) (*Manifest, []Omission, error) {
	s, err := resolve(overlay, options)
	if err != nil {
		return nil, s.omissions, err
	}
	m := &Manifest{partial: !s.Components.Pilot.Enabled}
	m.stage(namespace(wire.RootNamespace))
	if s.Components.Base.Enabled && !options.BuiltIn {
		for _, crd := range kinds.CRDs() {
			crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", definitionKind
			m.add(crd)
		}
	}
	if !m.partial {
		err = s.renderMesh(m, options.BuiltIn)
	}
	m.stage()
	s.renderGateways(m)
	return m, s.omissions, errors.Join(err, m.failure)
}

func (s *spec) renderMesh(m *Manifest, builtIn bool) error {
	mesh, meshErr := yaml.Marshal(s.mesh)
	values, valuesErr := yaml.Marshal(s.values)
	settings, settingsErr := json.Marshal(inject.Settings{Image: s.image, Way: way(), NodeCaptures: s.Components.CNI.Enabled})
	meshMap := &corev1.ConfigMap{ObjectMeta: inRoot(inject.MeshConfigMap), Data: map[string]string{"mesh": "{}\n"}}
	if s.mesh != nil {
		meshMap.Data["mesh"] = string(mesh)
	}
	injectorMap := &corev1.ConfigMap{ObjectMeta: inRoot(inject.ConfigMap), Data: map[string]string{"values": string(values)}}
	injection := inject.ParseConfig(injectorMap.Data, meshMap.Data)
	if err := istioroute.ParseMeshConfig(string(mesh)).Invalid; err != nil {
		return fmt.Errorf("meshConfig: %w", err)
	} else if err := errors.Join(meshErr, valuesErr, settingsErr, injection.Invalid); err != nil {
		return err
	}
	if builtIn {
		m.stage(meshMap, injectorMap)
		return nil
	}
	injectorMap.Data[inject.SettingsKey] = string(settings)
	m.stage(meshMap, injectorMap)
	m.add(s.controlPlane()...)
	m.stage(validator(), &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: layout.Injector}, Webhooks: inject.Webhooks(webhookClient(layout.InjectPath), "", injection),
	})
	if s.Components.CNI.Enabled {
		m.stage(s.agent()...)
	}
	if s.Components.Ztunnel.Enabled {
		m.stage(s.proxy()...)
	}
	return nil
}

func inRoot(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: wire.RootNamespace, Name: name}
}

// namespace admits the privileged pods of nodes, if it is the root.
func namespace(name string) *corev1.Namespace {
	n := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if name == wire.RootNamespace {
		n.Labels = map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}
	}
	return n
}

func webhookClient(path string) admissionregistrationv1.WebhookClientConfig {
	return admissionregistrationv1.WebhookClientConfig{
		Service: &admissionregistrationv1.ServiceReference{Namespace: wire.RootNamespace, Name: layout.ControlPlane, Path: &path},
	}
}

// validator only warns, so it is passed over while the control plane is away.
func validator() runtime.Object {
	rule := admissionregistrationv1.RuleWithOperations{
		Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
		Rule:       admissionregistrationv1.Rule{APIGroups: meshGroups(), APIVersions: []string{"*"}, Resources: []string{"*"}},
	}
	return &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: layout.Validator},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "validation.istio.io", ClientConfig: webhookClient(layout.ValidatePath), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(5)),
			FailurePolicy: new(admissionregistrationv1.Ignore), SideEffects: new(admissionregistrationv1.SideEffectClassNone),
			Rules: []admissionregistrationv1.RuleWithOperations{rule},
		}},
	}
}

func meshGroups() []string {
	return []string{"extensions.istio.io", "gateway.networking.k8s.io", "networking.istio.io", "security.istio.io", "telemetry.istio.io"}
}

func (m *Manifest) stage(objects ...runtime.Object) {
	m.stages = append(m.stages, nil)
	m.add(objects...)
}

// add appends to the last stage.
func (m *Manifest) add(objects ...runtime.Object) {
	for _, typed := range objects {
		if known, _, err := scheme.Scheme.ObjectKinds(typed); err == nil {
			typed.GetObjectKind().SetGroupVersionKind(known[0])
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		m.failure = errors.Join(m.failure, err)
		delete(fields, "status")
		o := &unstructured.Unstructured{Object: fields}
		if o.GetKind() != "Namespace" { // It may come to hold the user's objects.
			o.SetLabels(joined(o.GetLabels(), map[string]string{layout.PartLabel: layout.ByManifest}))
		}
		m.stages[len(m.stages)-1] = append(m.stages[len(m.stages)-1], o)
	}
}

func joined(parts ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}

// Write prints the objects as YAML.
func (m *Manifest) Write(w io.Writer) error {
	for _, o := range slices.Concat(m.stages...) {
		text, err := yaml.Marshal(o.Object)
		if err == nil {
			_, err = fmt.Fprintf(w, "---\n%s", text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
