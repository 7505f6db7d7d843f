// Package gatewayapi runs Gateway API's conformance suite on the cluster of
// $KUBECONFIG. scripts/gateway-conformance makes one, and calls it.
package gatewayapi

import (
	"context"
	"flag"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	confv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

var (
	programs = flag.String("programs", "", "the folder with proa, echo-basic and meshecho")
	dataDir  = flag.String("data-dir", "", "the cluster's data directory")
	patience = flag.Duration("patience", 0, "how long to wait for a status or a response, in place of the suite's own limits")
)

func TestConformance(t *testing.T) {
	importImages(t)
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = "istio"
	options.Implementation = confv1.Implementation{Organization: "proa", Project: "proa", URL: "https://cluster.local/proa", Version: "devel", Contact: []string{"none"}}
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName, suite.GatewayGRPCConformanceProfileName, suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName, suite.MeshHTTPConformanceProfileName,
	}
	var class gatewayv1.GatewayClass
	must(t, options.Client.Get(t.Context(), client.ObjectKey{Name: options.GatewayClassName}, &class))
	for _, feature := range class.Status.SupportedFeatures {
		options.SupportedFeatures = append(options.SupportedFeatures, features.FeatureName(feature.Name))
	}
	options.SkipTests = append(options.SkipTests, "MeshGRPCRouteWeight") // of another profile; meshecho speaks no gRPC
	options.UsableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: poolAddress(t, options.Client)}}
	options.UnusableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: "192.0.2.1"}}
	options.Client = meshing{options.Client}
	if limits := &options.TimeoutConfig; *patience > 0 {
		for _, limit := range []*time.Duration{
			&limits.GatewayMustHaveAddress, &limits.GatewayMustHaveCondition, &limits.GatewayStatusMustHaveListeners, &limits.GatewayListenersMustHaveConditions,
			&limits.ListenerSetMustHaveCondition, &limits.ListenerSetListenersMustHaveConditions, &limits.HTTPRouteMustNotHaveParents, &limits.HTTPRouteMustHaveCondition,
			&limits.TLSRouteMustHaveCondition, &limits.TCPRouteMustHaveCondition, &limits.RouteMustHaveParents, &limits.MaxTimeToConsistency,
			&limits.LatestObservedGenerationSet, &limits.DefaultTestTimeout,
		} {
			*limit = *patience
		}
		limits.NamespacesMustBeReady = 4 * *patience
	}
	conformance.RunConformanceWithOptions(t, options)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// poolAddress returns an address near the end of a local cluster's pool, which is in its nodes' /24.
func poolAddress(t *testing.T, c client.Client) string {
	var nodes corev1.NodeList
	must(t, c.List(t.Context(), &nodes))
	address := netip.MustParseAddr(nodes.Items[0].Status.Addresses[0].Address).As4()
	address[3] = 250
	return netip.AddrFrom4(address).String()
}

// meshing puts the suite's mesh namespaces in the mesh, each behind a waypoint.
type meshing struct{ client.Client }

func (m meshing) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	if object.GetObjectKind().GroupVersionKind().Kind != "Namespace" || !strings.HasPrefix(object.GetName(), suite.MeshNamespace) {
		return m.Client.Create(ctx, object, options...)
	}
	labels := object.GetLabels()
	labels["istio.io/dataplane-mode"], labels["istio.io/use-waypoint"] = "ambient", "waypoint"
	object.SetLabels(labels)
	if err := m.Client.Create(ctx, object, options...); err != nil {
		return err
	}
	return m.Client.Create(ctx, &gatewayv1.Gateway{
		ObjectMeta: metav1.ObjectMeta{Namespace: object.GetName(), Name: "waypoint"},
		Spec:       gatewayv1.GatewaySpec{GatewayClassName: "istio-waypoint", Listeners: []gatewayv1.Listener{{Name: "mesh", Port: 15008, Protocol: "HBONE"}}},
	})
}
