package gateway

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// The controllers' names are Istio's, so that its manifests apply unchanged.
const (
	gatewayController  = "istio.io/gateway-controller"
	waypointController = "istio.io/mesh-controller"
	ingressController  = "istio.io/ingress-controller"
	ingressClass       = "istio"
)

const supportedFeatures = `
	Gateway GatewayAddressEmpty GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation
	GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation
	GatewayHTTPSListenerDetectMisdirectedRequests GatewayInfrastructure GatewayPort8080 GatewayStaticAddresses
	ListenerSet ReferenceGrant BackendTLSPolicy BackendTLSPolicySANValidation
	HTTPRoute HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode
	HTTPRouteBackendProtocolH2C HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification
	HTTPRouteBackendTimeout HTTPRouteCORS HTTPRouteDestinationPortMatching HTTPRouteHostRewrite HTTPRouteMethodMatching
	HTTPRouteNamedRouteRule HTTPRouteParentRefPort HTTPRoutePathRedirect HTTPRoutePathRewrite HTTPRoutePortRedirect
	HTTPRouteQueryParamMatching HTTPRouteRequestMirror HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror
	HTTPRouteRequestTimeout HTTPRouteResponseHeaderModification HTTPRouteSchemeRedirect
	HTTPRouteRetry HTTPRouteRetryBackendTimeout HTTPRouteRetryConnectionError
	GRPCRoute GRPCRouteNamedRouteRule TCPRoute TLSRoute TLSRouteModeMixed TLSRouteModeTerminate
	Mesh MeshClusterIPMatching MeshConsumerRoute MeshHTTPRouteBackendRequestHeaderModification MeshHTTPRouteNamedRouteRule
	MeshHTTPRouteQueryParamMatching MeshHTTPRouteRedirectPath MeshHTTPRouteRedirectPort MeshHTTPRouteRewritePath
	MeshHTTPRouteSchemeRedirect`

// Classes returns the GatewayClasses and the IngressClass that every cluster has.
// They come with their status, since the controller starts only when it is needed.
func Classes() []runtime.Object {
	class := func(name string, controller gatewayv1.GatewayController, description string) *gatewayv1.GatewayClass {
		c := &gatewayv1.GatewayClass{
			TypeMeta:   metav1.TypeMeta{APIVersion: gatewayv1.GroupVersion.String(), Kind: "GatewayClass"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1},
			Spec:       gatewayv1.GatewayClassSpec{ControllerName: controller, Description: &description},
		}
		c.Status = classStatus(c, metav1.Now())
		return c
	}
	return []runtime.Object{
		class("istio", gatewayController, "Gateways into the cluster"),
		class("istio-waypoint", waypointController, "Waypoints of the mesh"),
		&networkingv1.IngressClass{
			ObjectMeta: metav1.ObjectMeta{Name: ingressClass, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: "true"}},
			Spec:       networkingv1.IngressClassSpec{Controller: ingressController},
		},
	}
}

func ours(controller gatewayv1.GatewayController) bool {
	return controller == gatewayController || controller == waypointController
}

func classStatus(class *gatewayv1.GatewayClass, now metav1.Time) gatewayv1.GatewayClassStatus {
	var rejection *fault
	if class.Spec.ParametersRef != nil {
		rejection = faultf("InvalidParameters", "proa takes no parameters for a class; set them on each Gateway")
	}
	status := gatewayv1.GatewayClassStatus{Conditions: stamp(class.Status.Conditions, class, now, holds("Accepted", rejection))}
	for _, name := range slices.Sorted(strings.FieldsSeq(supportedFeatures)) {
		status.SupportedFeatures = append(status.SupportedFeatures, gatewayv1.SupportedFeature{Name: gatewayv1.FeatureName(name)})
	}
	return status
}
