package kinds

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// experimental has the fields that the Go types have and the standard channel lacks.
var experimental = []string{"defaultScope", "useDefaultGateways", "sessionPersistence", "externalAuth"}

// required has the fields that must be written although their Go tags let them be left out.
var required = []string{
	"ListenerEntry.name", "ListenerEntry.port", "ListenerEntry.protocol", "ListenerSetSpec.parentRef", "ListenerSetSpec.listeners",
	"TLSRouteSpec.rules", "TLSRouteRule.backendRefs", "TCPRouteSpec.rules", "TCPRouteRule.backendRefs", "BackendTLSPolicySpec.targetRefs",
}

const (
	dnsName      = `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*`
	headerName   = "^[A-Za-z0-9!#$%&'*+\\-.^_`|~]+$"
	inOurGroup   = `"` + gatewayGroup + `"`
	anyPath      = `{"type":"PathPrefix","value":"/"}`
	sameOnly     = `{"namespaces":{"from":"Same"}}`
	awaiting     = `"status":"Unknown","reason":"Pending","message":"Waiting for controller","lastTransitionTime":"1970-01-01T00:00:00Z"`
	unaccepted   = `{"conditions":[{"type":"Accepted",` + awaiting + `}]}`
	unprogrammed = `{"conditions":[{"type":"Accepted",` + awaiting + `},{"type":"Programmed",` + awaiting + `}]}`
)

// defaults are JSON, by Go type and JSON field.
var defaults = map[string]string{
	"Gateway.status": unprogrammed, "ListenerSet.status": unprogrammed, "GatewayClass.status": unaccepted,
	"Listener.allowedRoutes": sameOnly, "ListenerEntry.allowedRoutes": sameOnly,
	"AllowedRoutes.namespaces": `{"from":"Same"}`, "RouteNamespaces.from": `"Same"`,
	"AllowedListeners.namespaces": `{"from":"None"}`, "ListenerNamespaces.from": `"None"`,
	"ListenerTLSConfig.mode": `"Terminate"`, "FrontendTLSValidation.mode": `"AllowValidOnly"`,
	"GatewaySpecAddress.type": `"IPAddress"`, "GatewayStatusAddress.type": `"IPAddress"`,
	"RouteGroupKind.group": inOurGroup, "ParentReference.group": inOurGroup, "ParentGatewayReference.group": inOurGroup,
	"ParentReference.kind": `"Gateway"`, "ParentGatewayReference.kind": `"Gateway"`,
	"SecretObjectReference.group": `""`, "SecretObjectReference.kind": `"Secret"`,
	"BackendObjectReference.group": `""`, "BackendObjectReference.kind": `"Service"`, "BackendRef.weight": "1",
	"HTTPRouteSpec.rules": `[{"matches":[{"path":` + anyPath + `}]}]`, "HTTPRouteRule.matches": `[{"path":` + anyPath + `}]`,
	"HTTPRouteMatch.path": anyPath, "HTTPPathMatch.type": `"PathPrefix"`, "HTTPPathMatch.value": `"/"`,
	"HTTPHeaderMatch.type": `"Exact"`, "HTTPQueryParamMatch.type": `"Exact"`, "GRPCMethodMatch.type": `"Exact"`, "GRPCHeaderMatch.type": `"Exact"`,
	"HTTPRequestRedirectFilter.statusCode": "302", "HTTPCORSFilter.maxAge": "5", "Fraction.denominator": "100",
}

// limits are by Go type, or by Go type and JSON field.
func limits(name string, schema *props) {
	oneOf := func(values string) {
		for value := range strings.FieldsSeq(values) {
			if schema.Type == "string" {
				value = strconv.Quote(value)
			}
			schema.Enum = append(schema.Enum, apiextensionsv1.JSON{Raw: []byte(value)})
		}
	}
	between := func(least, most float64) { schema.Minimum, schema.Maximum = &least, &most }
	form := func(longest int64, pattern string) { schema.MaxLength, schema.Pattern = &longest, pattern }
	keyed := func(key string) { schema.XListType, schema.XListMapKeys = new("map"), []string{key} }
	switch name {
	case "Hostname":
		form(253, `^(\*\.)?`+dnsName+`$`)
	case "PreciseHostname", "SectionName":
		form(253, `^`+dnsName+`$`)
	case "ObjectName":
		schema.MinLength, schema.MaxLength = new(int64(1)), new(int64(253))
	case "HTTPHeaderName", "GRPCHeaderName":
		form(256, headerName)
	case "Duration":
		form(28, `^([0-9]{1,5}(h|m|s|ms)){1,4}$`)
	case "PathMatchType":
		oneOf("Exact PathPrefix RegularExpression")
	case "HeaderMatchType", "QueryParamMatchType", "GRPCMethodMatchType", "GRPCHeaderMatchType":
		oneOf("Exact RegularExpression")
	case "HTTPMethod":
		oneOf("GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH")
	case "HTTPRouteFilterType":
		oneOf("RequestHeaderModifier ResponseHeaderModifier RequestMirror RequestRedirect URLRewrite ExtensionRef CORS")
	case "GRPCRouteFilterType":
		oneOf("RequestHeaderModifier ResponseHeaderModifier RequestMirror ExtensionRef")
	case "HTTPPathModifierType":
		oneOf("ReplaceFullPath ReplacePrefixMatch")
	case "TLSModeType":
		oneOf("Terminate Passthrough")
	case "FrontendValidationModeType":
		oneOf("AllowValidOnly AllowInsecureFallback")
	case "SubjectAltNameType":
		oneOf("Hostname URI")
	case "RouteNamespaces.from":
		oneOf("All Selector Same")
	case "ListenerNamespaces.from":
		oneOf("All Selector Same None")
	case "HTTPRequestRedirectFilter.scheme":
		oneOf("http https")
	case "HTTPRequestRedirectFilter.statusCode":
		oneOf("301 302 303 307 308")
	case "Listener.port", "ListenerEntry.port", "ParentReference.port", "BackendObjectReference.port", "HTTPRequestRedirectFilter.port", "TLSPortConfig.port":
		between(1, 65535)
	case "BackendRef.weight":
		between(0, 1e6)
	case "HTTPRequestMirrorFilter.percent":
		between(0, 100)
	case "Fraction.numerator":
		schema.Minimum = new(0.0)
	case "Fraction.denominator":
		schema.Minimum = new(1.0)
	case "GatewaySpec.listeners", "ListenerSetSpec.listeners":
		keyed("name")
		schema.MinItems, schema.MaxItems = new(int64(1)), new(int64(64))
	case "HTTPHeaderFilter.set", "HTTPHeaderFilter.add", "HTTPRouteMatch.headers", "HTTPRouteMatch.queryParams", "GRPCRouteMatch.headers":
		keyed("name")
	case "GatewayStatus.conditions", "GatewayClassStatus.conditions", "ListenerSetStatus.conditions":
		keyed("type")
	}
}

// objectSchema describes one of Gateway API's kinds.
func objectSchema(object runtime.Object) func() props {
	return func() props { return typeSchema(reflect.TypeOf(object)) }
}

func typeSchema(t reflect.Type) (schema props) {
	switch t.Kind() {
	case reflect.Pointer:
		return typeSchema(t.Elem())
	case reflect.Struct:
		return structSchema(t)
	case reflect.Slice:
		return props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(typeSchema(t.Elem()))}}
	case reflect.Map:
		return props{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: new(typeSchema(t.Elem()))}}
	case reflect.String:
		schema.Type = "string"
	case reflect.Bool:
		schema.Type = "boolean"
	case reflect.Int32:
		schema.Type, schema.Format = "integer", "int32"
	default:
		schema.Type = "integer"
	}
	limits(t.Name(), &schema)
	return schema
}

func structSchema(t reflect.Type) props {
	switch t.Name() {
	case "Time":
		return props{Type: "string", Format: "date-time"}
	case "ObjectMeta":
		return props{Type: "object"}
	}
	schema := props{Type: "object", Properties: map[string]props{}}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if slices.Contains(experimental, name) {
			continue
		}
		member := typeSchema(field.Type)
		if name == "" { // inlined
			maps.Copy(schema.Properties, member.Properties)
			schema.Required = append(schema.Required, member.Required...)
			continue
		}
		key := t.Name() + "." + name
		limits(key, &member)
		if value, ok := defaults[key]; ok {
			member.Default = &apiextensionsv1.JSON{Raw: []byte(value)}
		} else if options == "" && name != "supportedKinds" || name == "spec" || slices.Contains(required, key) {
			schema.Required = append(schema.Required, name)
		}
		schema.Properties[name] = member
	}
	return schema
}
