package istioroute

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	istiotype "istio.io/api/type/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// ignored lists, by message, the fields that have no effect.
var ignored = map[protoreflect.Name]string{
	"HTTPMatchRequest":     "stat_prefix",
	"HTTPRetry":            "retry_remote_localities retry_ignore_previous_hosts",
	"L4MatchAttributes":    "source_subnet",
	"Delay":                "exponential_delay",
	"Abort":                "http2_error",
	"TrafficPolicy":        "tunnel proxy_protocol retry_budget",
	"LoadBalancerSettings": "backend_utilization locality_lb_setting zone_aware_lb_setting warmup_duration_secs warmup",
	"ConsistentHashLB":     "ring_hash maglev minimum_ring_size",
	"HTTPCookie":           "attributes",
	"TCPSettings":          "tcp_keepalive max_connection_duration idle_timeout",
	"HTTPSettings":         "max_retries max_concurrent_streams http2_keep_alive",
	"OutlierDetection":     "split_external_local_origin_errors consecutive_local_origin_failures interval min_health_percent outlier_detection_http_error_codes failure_percentage_threshold",
	"Server":               "default_endpoint bind",
	"Sidecar":              "inbound_connection_pool",
	"IstioEgressListener":  "bind capture_mode",
	"Port":                 "target_port",
	"ServerTLSSettings":    "cipher_suites ecdh_curves alpn_protocols insecure_skip_verify",
	"Tracing":              "use_request_id_for_trace_sampling enable_istio_tags disable_context_propagation",
	"CustomTag":            "formatter",
	"Environment":          "name",
	"Metrics":              "reporting_interval",
	"MetricSelector":       "custom_metric",
	"TagOverride":          "value",
	"AccessLogging":        "filter",
}

// refused lists the fields of TLS settings that cannot be honoured, and must not be passed over.
const refused = "server_certificate client_certificate private_key ca_certificates ca_crl tls_certificates verify_certificate_spki verify_certificate_hash"

func lists(list string, field protoreflect.FieldDescriptor) bool {
	return slices.Contains(strings.Fields(list), string(field.Name()))
}

func refuses(settings proto.Message) (found bool) {
	settings.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		found = lists(refused, field)
		return !found
	})
	return found
}

// Warnings says what of an object, whose spec is a T, does not take effect as written.
func Warnings[T proto.Message](object *unstructured.Unstructured) []string {
	o := Decode[T](object)[0]
	if o.Invalid != nil {
		return []string{fmt.Sprintf("spec cannot be read, so a policy, a Sidecar or a DestinationRule refuses all that it covers, and a route is left out: %v", o.Invalid)}
	}
	var w warnings
	w.walk("spec", o.Spec.ProtoReflect())
	slices.Sort(w)
	return slices.Compact(w)
}

type warnings []string

func (w *warnings) addIf(holds bool, path, text string) {
	if holds {
		*w = append(*w, path+" "+text)
	}
}

func (w *warnings) walk(path string, message protoreflect.Message) {
	w.inspectRouting(path, message.Interface())
	w.inspectPolicy(path, message.Interface())
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		inner := path + "." + field.JSONName()
		switch {
		case lists(ignored[message.Descriptor().Name()], field):
			w.addIf(true, inner, "has no effect in proa")
		case lists(refused, field):
			w.addIf(true, inner, "is not supported, so these connections are refused; proa reads certificates from the Secret in credentialName")
		case field.IsMap() && field.MapValue().Message() != nil:
			value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				w.walk(inner+"."+key.String(), value.Message())
				return true
			})
		case field.IsMap() || field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				w.walk(fmt.Sprintf("%s[%d]", inner, i), value.List().Get(i).Message())
			}
		default:
			w.walk(inner, value.Message())
		}
		return true
	})
}

func (w *warnings) inspectRouting(path string, message proto.Message) {
	badPattern := func(pattern string) bool { _, err := regexp.Compile(pattern); return err != nil && pattern != "*" }
	switch m := message.(type) {
	case *networking.VirtualService:
		inMesh := len(m.GetHosts()) > 0 && place{gateway: meshGateway}.named(m.GetGateways(), "")
		w.addIf(inMesh, path+".hosts", "are routed only for Services and ServiceEntries that have a waypoint (the label istio.io/use-waypoint), and for clients that have a sidecar")
		w.addIf(inMesh && len(m.GetTls()) > 0, path+".tls", "has no effect at a waypoint or a sidecar; use a TLSRoute")
	case *networking.Sidecar:
		w.inspectSidecar(path, m)

	case *networking.StringMatch:
		w.addIf(badPattern(m.GetRegex()), path+".regex", "is not valid RE2, and matches nothing")
	case *networking.RegexRewrite:
		w.addIf(badPattern(m.GetMatch()), path+".match", "is not valid RE2, so its requests get 500")
	case *networking.HTTPRetry:
		for condition := range strings.SplitSeq(m.GetRetryOn(), ",") {
			w.addIf(condition != "" && !retryOn(new(route.Retry), strings.TrimSpace(condition)), path+".retryOn", fmt.Sprintf("has the condition %q, which has no effect in proa", condition))
		}
	case *networking.Headers_HeaderOperations:
		for _, h := range slices.Concat(headerList(m.GetSet()), headerList(m.GetAdd())) {
			w.addIf(!httpguts.ValidHeaderFieldName(h.Name) || !httpguts.ValidHeaderFieldValue(h.Value), path, fmt.Sprintf("has the header %q, whose name or value HTTP does not allow, and which is not sent", h.Name))
			w.addIf(strings.Count(h.Value, "%") > 1, path, "sends "+h.Name+" as written: proa expands no %VARIABLE%")
		}
	case *networking.LoadBalancerSettings:
		w.addIf(m.GetSimple() == networking.LoadBalancerSettings_PASSTHROUGH, path+".simple", "PASSTHROUGH is treated as ROUND_ROBIN")

	case *networking.ServerTLSSettings:
		w.addIf(m.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL || m.GetMode() == networking.ServerTLSSettings_AUTO_PASSTHROUGH, path+".mode", "is not supported, so this server is left out")
	case placed:
		w.addIf(len(m.GetSourceLabels()) > 0, path+".sourceLabels", "never matches at a waypoint")
		_, isHTTP := m.(*networking.HTTPMatchRequest)
		w.addIf(!isHTTP && m.GetSourceNamespace() != "", path+".sourceNamespace", "never matches at a waypoint")
		subnets, ok := m.(interface{ GetDestinationSubnets() []string })
		w.addIf(ok && len(subnets.GetDestinationSubnets()) > 0, path+".destinationSubnets", "never matches in proa")
	}
}

func (w *warnings) inspectPolicy(path string, message proto.Message) {
	switch m := message.(type) {
	case *security.AuthorizationPolicy:
		for _, condition := range conditionsOf(m) {
			err := access.Check(condition)
			w.addIf(err != nil, path+".rules", fmt.Sprintf("has a condition that fails closed: %v", err))
		}
	case *security.JWTRule:
		err := access.CheckKeys(m.GetJwks())
		w.addIf(m.GetJwks() != "" && err != nil, path+".jwks", fmt.Sprintf("verifies no token: %v", err))
	case *istiotype.PolicyTargetReference:
		w.addIf(!slices.Contains([]string{"Service", "ServiceEntry", "Gateway", "GatewayClass"}, m.GetKind()), path+".kind", "names nothing that a proxy serves: use Service, ServiceEntry, Gateway or GatewayClass")
	case *telemetry.Telemetry:
		w.addIf(m.GetSelector() != nil, path+".selector", "takes effect on gateways, on what sidecars route, and on the requests to pods that have HTTP rules; for a waypoint or its Services, use targetRefs")
	}
}
