package server

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/claimfit"
	"cluster.local/proa/internal/control/deviceclaim"
	"cluster.local/proa/internal/control/garbage"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/namespace"
	"cluster.local/proa/internal/control/scheduler"
	"cluster.local/proa/internal/control/serviceaccount"
	"cluster.local/proa/internal/mesh/controlplane"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
)

func (w *wiring) wireControllers() error {
	shared, log := w.api.Informers(), w.LogFor("control")
	identity := w.api.ClientConfig(controllerUser)
	client, clientErr := loop.NewClient(identity)
	reader, readerErr := kubernetes.NewForConfig(w.api.ClientConfig("system:kube-scheduler"))
	schedulerClient, schedulerClientErr := loop.NewClient(w.api.ClientConfig("system:kube-scheduler"))
	placement, placementErr := scheduler.New(shared, reader, claimfit.New(shared), deviceclaim.NewSupplier(shared))
	objects, censusErr := census.New(census.Config{Client: identity, Used: w.api.UsedResources, Shared: w.sharedInformers()}, log)
	if err := errors.Join(clientErr, readerErr, schedulerClientErr, placementErr, censusErr); err != nil {
		return err
	}

	w.Add("service accounts", loop.New(serviceaccount.New(shared, w.ca.CertPEM()), client, log).Run)
	w.Add("scheduler", loop.New(placement, schedulerClient, log).Run)
	w.Add("garbage collector", garbage.New(objects, client, log).Run)
	w.Add("namespace controller", namespace.New(shared, objects, client, log).Run)
	w.wireGatewayWrites()
	w.Add("census", objects.Run)
	w.Add("controller events", client.Run)
	w.Add("scheduler events", schedulerClient.Run)
	return errors.Join(w.wireAdmissionSupport(client, objects), w.wireHousekeeping(client, objects), w.wireWorkloads(client), w.wireDevices(client), w.wireStorage(client))
}

// sharedInformers are those that some part of a server runs in any case.
func (w *wiring) sharedInformers() map[schema.GroupResource]cache.SharedIndexInformer {
	shared := w.api.Informers()
	core, apps, rbac := shared.Core().V1(), shared.Apps().V1(), shared.Rbac().V1()
	return map[schema.GroupResource]cache.SharedIndexInformer{
		corev1.Resource("configmaps"):          core.ConfigMaps().Informer(),
		corev1.Resource("namespaces"):          core.Namespaces().Informer(),
		corev1.Resource("nodes"):               core.Nodes().Informer(),
		corev1.Resource("pods"):                core.Pods().Informer(),
		corev1.Resource("serviceaccounts"):     core.ServiceAccounts().Informer(),
		corev1.Resource("services"):            core.Services().Informer(),
		appsv1.Resource("deployments"):         apps.Deployments().Informer(),
		appsv1.Resource("replicasets"):         apps.ReplicaSets().Informer(),
		discoveryv1.Resource("endpointslices"): shared.Discovery().V1().EndpointSlices().Informer(),
		rbacv1.Resource("clusterroles"):        rbac.ClusterRoles().Informer(),
		rbacv1.Resource("clusterrolebindings"): rbac.ClusterRoleBindings().Informer(),
		rbacv1.Resource("roles"):               rbac.Roles().Informer(),
		rbacv1.Resource("rolebindings"):        rbac.RoleBindings().Informer(),
	}
}

const (
	controllerUser = "system:kube-controller-manager"
	meshUser       = "system:proa:mesh"
)

func (w *wiring) wireMeshControl() error {
	identity := w.api.ClientConfig(meshUser)
	client, clientErr := kubernetes.NewForConfig(identity)
	istio, istioErr := dynamic.NewForConfig(identity)
	if err := errors.Join(clientErr, istioErr); err != nil {
		return err
	}
	root := func() (*pki.Authority, error) { return pki.LoadOrCreateAuthority(w.pkiDir(), "mesh-ca") }
	cfg := controlplane.Config{Name: w.Node.Name, Root: root, RunDir: node.RunDir, Domain: node.Domain, Routes: w.gateways}
	cfg.Revisions = w.api.Revisions
	w.mesh = controlplane.New(cfg, client, istio, w.api.Informers(), w.LogFor("mesh"))
	w.Add("mesh control", w.mesh.Run)
	return nil
}
