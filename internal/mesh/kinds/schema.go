package kinds

import (
	"math"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

type props = apiextensionsv1.JSONSchemaProps

// messageSchema describes a message as JSON spells it.
func messageSchema(message protoreflect.MessageDescriptor) props {
	if message.ParentFile().Package() == "google.protobuf" {
		return wellKnownSchema(message)
	}
	schema := props{Type: "object", Properties: map[string]props{}}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		schema.Properties[field.JSONName()] = fieldSchema(field)
		if name := field.Name(); name == "mirror_percent" || name == "jwks_uri" { // Istio takes both spellings
			schema.Properties[string(name)] = fieldSchema(field)
		}
	}
	if message.ParentFile().Package() == "istio.networking.v1alpha3" {
		schema.Required = requiredFields[message.Name()]
	} else {
		constrain(&schema, message.Name())
	}
	return schema
}

// requiredFields is by message of the networking group.
var requiredFields = map[protoreflect.Name][]string{
	"DestinationRule": {"host"}, "Subset": {"name"}, "Destination": {"host"}, "HTTPRouteDestination": {"destination"},
	"RouteDestination": {"destination"}, "HTTPMirrorPolicy": {"destination"}, "HTTPDirectResponse": {"status"},
	"TLSRoute": {"match"}, "TLSMatchAttributes": {"sniHosts"}, "Server": {"port", "hosts"}, "Port": {"number", "protocol", "name"},
	"ServiceEntry": {"hosts"}, "ServicePort": {"number", "name"}, "WorkloadGroup": {"template"},
}

func wellKnownSchema(message protoreflect.MessageDescriptor) props {
	switch message.Name() {
	case "Duration":
		return props{Type: "string", Pattern: `^(([0-9]*\.)?[0-9]+(h|m|s|ms|us|ns))+$`}
	case "Timestamp":
		return props{Type: "string", Format: "date-time"}
	case "Struct", "Any", "Empty":
		return anyObject()
	case "Value", "ListValue":
		return props{XPreserveUnknownFields: new(true)}
	}
	wrapped := valueSchema(message.Fields().ByName("value"))
	wrapped.Nullable = true
	return wrapped
}

func fieldSchema(field protoreflect.FieldDescriptor) props {
	switch {
	case field.IsMap():
		return props{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: new(valueSchema(field.MapValue()))}}
	case field.IsList():
		return props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(valueSchema(field))}}
	}
	return valueSchema(field)
}

func valueSchema(field protoreflect.FieldDescriptor) props {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageSchema(field.Message())
	case protoreflect.EnumKind:
		schema := props{Type: "string"}
		for i := range field.Enum().Values().Len() {
			schema.Enum = append(schema.Enum, apiextensionsv1.JSON{Raw: []byte(strconv.Quote(string(field.Enum().Values().Get(i).Name())))})
		}
		return schema
	case protoreflect.StringKind, protoreflect.BytesKind:
		return props{Type: "string"}
	case protoreflect.BoolKind:
		return props{Type: "boolean"}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return props{Type: "number"}
	case protoreflect.Uint32Kind:
		return props{Type: "integer", Minimum: new(0.0), Maximum: new(float64(math.MaxUint32))}
	case protoreflect.Int32Kind:
		return props{Type: "integer", Format: "int32"}
	}
	return props{Type: "integer"}
}

// constrain adds the rules that descriptors cannot express. None uses CEL,
// whose start would be paid by the first pod to join the mesh.
func constrain(schema *props, message protoreflect.Name) {
	switch message {
	case "Rule":
		for _, name := range []string{"from", "to"} {
			list := schema.Properties[name]
			list.MinItems = new(int64(1))
			schema.Properties[name] = list
		}
	case "From":
		schema.Required = []string{"source"}
	case "To":
		schema.Required = []string{"operation"}
	case "Source":
		schema.MinProperties = new(int64(1))
		matchItems(schema, `^[0-9a-fA-F:.]+(/[0-9]{1,3})?$`, "ipBlocks", "notIpBlocks", "remoteIpBlocks", "notRemoteIpBlocks")
	case "Operation":
		schema.MinProperties = new(int64(1))
		matchItems(schema, `^[0-9]{1,5}$`, "ports", "notPorts")
	case "JWTRule":
		bound(schema, "issuer", 1, 2048, "")
	case "Condition":
		schema.Required = []string{"key"}
	case "PolicyTargetReference":
		schema.Required = []string{"kind", "name"}
		bound(schema, "group", 0, 253, `^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$`)
		bound(schema, "kind", 1, 63, `^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$`)
		bound(schema, "name", 1, 253, "")
		bound(schema, "namespace", 0, 0, "") // a policy reaches into no other namespace
	case "WorkloadSelector":
		// A value that no label can have would make a DENY guard nothing.
		value := schema.Properties["matchLabels"].AdditionalProperties.Schema
		value.MaxLength, value.Pattern = new(int64(63)), `^[^*]*$`
	case "PeerAuthentication":
		schema.AnyOf = []props{{Required: []string{"selector"}}, {Not: &props{Required: []string{"portLevelMtls"}}}}
	}
}

// bound limits the length and form of a string property.
func bound(schema *props, name string, shortest, longest int64, pattern string) {
	text := schema.Properties[name]
	text.MinLength, text.MaxLength, text.Pattern = &shortest, &longest, pattern
	schema.Properties[name] = text
}

func matchItems(schema *props, pattern string, lists ...string) {
	for _, name := range lists {
		schema.Properties[name].Items.Schema.Pattern = pattern
	}
}
