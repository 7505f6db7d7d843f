package api

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/api/admit"
)

// crdCodec is the form in which the definitions themselves are stored.
func crdCodec() runtime.Codec {
	format := protobuf.NewSerializer(extensions.Scheme, extensions.Scheme)
	return extensions.Codecs.CodecForVersions(format, format, apiextensionsv1.SchemeGroupVersion, runtime.InternalGroupVersioner)
}

// currentCRDs returns a function that lists the definitions by name.
func currentCRDs(routes *extensions.CustomResourceDefinitions) func() []*apiextensionsv1.CustomResourceDefinition {
	lister := routes.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister()
	return func() []*apiextensionsv1.CustomResourceDefinition {
		crds, _ := lister.List(labels.Everything()) // A lister reads memory and cannot fail.
		slices.SortFunc(crds, func(a, b *apiextensionsv1.CustomResourceDefinition) int { return strings.Compare(a.Name, b.Name) })
		return crds
	}
}

// suppliedSchema describes the schema that stands for a built-in one in the store.
const suppliedSchema = "The server supplies this schema. kubectl explain shows it."

// outline returns a built-in CRD without its schemas, which would otherwise be
// encoded, decoded and kept several times over at every start.
func outline(whole *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd := *whole
	// With no manager at all, every field would conflict with a server-side apply of upstream's definition.
	crd.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "proa", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: apiextensionsv1.SchemeGroupVersion.String(),
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:group":{}}}`),
	}}
	crd.Spec.Versions = slices.Clone(crd.Spec.Versions)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", Description: suppliedSchema, XPreserveUnknownFields: new(true)},
		}
	}
	return &crd
}

// supplySchemas undoes outline in the cache from which custom resources are served and described.
func supplySchemas(routes *extensions.CustomResourceDefinitions, builtIn []*apiextensionsv1.CustomResourceDefinition) error {
	schemas := map[[2]string]*apiextensionsv1.CustomResourceValidation{}
	for _, crd := range builtIn {
		for _, version := range crd.Spec.Versions {
			schemas[[2]string{crd.Name, version.Name}] = version.Schema
		}
	}
	return routes.Informers.Apiextensions().V1().CustomResourceDefinitions().Informer().SetTransform(func(object any) (any, error) {
		if crd, ok := object.(*apiextensionsv1.CustomResourceDefinition); ok {
			for i, version := range crd.Spec.Versions {
				whole := schemas[[2]string{crd.Name, version.Name}]
				if whole != nil && version.Schema != nil && version.Schema.OpenAPIV3Schema != nil && version.Schema.OpenAPIV3Schema.Description == suppliedSchema {
					crd.Spec.Versions[i].Schema = whole
				}
			}
		}
		return object, nil
	})
}

// startCustomResources returns when the stored CRDs are served and discoverable.
func startCustomResources(ctx context.Context, routes *extensions.CustomResourceDefinitions, builtIn []*apiextensionsv1.CustomResourceDefinition) error {
	if err := supplySchemas(routes, builtIn); err != nil {
		return err
	}
	// The controllers poll every 100 ms for their informer, unless it has synced
	// before they start.
	routes.Informers.Start(ctx.Done())
	if !cache.WaitFor(ctx, "", routes.Informers.Apiextensions().V1().CustomResourceDefinitions().Informer().HasSyncedChecker()) {
		return ctx.Err()
	}
	routes.GenericAPIServer.RunPostStartHooks(ctx)
	// A hook's end shows only in its health check.
	return wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(routes.GenericAPIServer.HealthzChecks(), func(check healthz.HealthChecker) bool {
			return strings.HasPrefix(check.Name(), "poststarthook/") && check.Check(nil) != nil
		}), nil
	})
}

// established returns a CRD as the controllers would leave it.
func established(given *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd := given.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	crd.Generation, crd.Status.AcceptedNames = 1, crd.Spec.Names
	condition := func(name apiextensionsv1.CustomResourceDefinitionConditionType, reason, message string) {
		apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: name, Status: apiextensionsv1.ConditionTrue, Reason: reason, Message: message})
		apihelpers.FindCRDCondition(crd, name).LastTransitionTime = metav1.NewTime(time.Now().Add(-admit.EstablishedHold))
	}
	condition(apiextensionsv1.NamesAccepted, "NoConflicts", "no conflicts found")
	condition(apiextensionsv1.Established, "InitialNamesAccepted", "the initial names have been accepted")
	if link, ok := crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation]; ok {
		condition(apiextensionsv1.KubernetesAPIApprovalPolicyConformant, "ApprovedAnnotation", "approved in "+link)
	}
	return crd
}
