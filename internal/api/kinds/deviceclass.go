package kinds

import (
	"encoding/json"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/cel/environment"
	devicecel "k8s.io/dynamic-resource-allocation/cel"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func deviceClasses() row {
	return kind[*resourcev1.DeviceClass]{
		Plural: "deviceclasses", ClusterScoped: true, ReturnDeleted: true,
		Generation: specOf[*resourcev1.DeviceClass],
		Validate: func(f check.Field, c *resourcev1.DeviceClass) {
			f = f.At("spec")
			validateDeviceSelectors(f.At("selectors"), c.Spec.Selectors)
			for at, config := range check.AtMost(f.At("config"), c.Spec.Config, resourcev1.DeviceConfigMaxSize) {
				validateDeviceConfig(at, config.DeviceConfiguration)
			}
			f.At("extendedResourceName").NilOr(c.Spec.ExtendedResourceName, podspec.ExtendedResource)
		},
		Columns: columns[*resourcev1.DeviceClass](),
	}
}

func validateDeviceSelectors(f check.Field, selectors []resourcev1.DeviceSelector) {
	for at, selector := range check.AtMost(f, selectors, resourcev1.DeviceSelectorsMaxSize) {
		if selector.CEL == nil {
			at.At("cel").Required("")
		} else {
			at.At("cel", "expression").Is(selector.CEL.Expression, deviceExpression)
		}
	}
}

func deviceExpression(expression string) []string {
	if len(expression) > resourcev1.CELSelectorExpressionMaxLength {
		return []string{content.MaxLenError(resourcev1.CELSelectorExpressionMaxLength)}
	}
	compiler := devicecel.GetCompiler(devicecel.Features{EnableConsumableCapacity: true})
	switch result := compiler.CompileCELExpression(expression, devicecel.Options{EnvType: new(environment.NewExpressions)}); {
	case result.Error != nil:
		return []string{result.Error.Detail}
	case result.MaxCost > resourcev1.CELSelectorExpressionMaxCost:
		return []string{"too complex, exceeds cost limit"}
	}
	return nil
}

func validateDeviceConfig(f check.Field, config resourcev1.DeviceConfiguration) {
	if config.Opaque == nil {
		f.At("opaque").Required("")
		return
	}
	f.At("opaque", "driver").Must(config.Opaque.Driver, check.DriverName)
	validateOpaque(f.At("opaque", "parameters"), config.Opaque.Parameters)
}

func validateOpaque(f check.Field, data runtime.RawExtension) {
	f.MaxLength(string(data.Raw), resourcev1.OpaqueParametersMaxLength)
	var members map[string]json.RawMessage
	if json.Unmarshal(data.Raw, &members) != nil || members == nil {
		f.Invalid("<value omitted>", "must be a JSON object")
	}
}

// attributeName is the format of [DOMAIN/]IDENTIFIER.
func attributeName(name string) (problems []string) {
	if domain, id, qualified := strings.Cut(name, "/"); qualified {
		name, problems = id, check.DriverName(domain)
	}
	if len(name) > resourcev1.DeviceMaxIDLength {
		problems = append(problems, content.MaxLenError(resourcev1.DeviceMaxIDLength))
	}
	return append(problems, content.IsCIdentifier(name)...)
}

func qualifiedAttributeName(name string) []string {
	if !strings.Contains(name, "/") {
		return []string{"must include a domain"}
	}
	return attributeName(name)
}

func poolName(name string) (problems []string) {
	if len(name) > resourcev1.PoolNameMaxLength {
		return []string{content.MaxLenError(resourcev1.PoolNameMaxLength)}
	}
	for part := range strings.SplitSeq(name, "/") {
		problems = append(problems, check.DNSSubdomain(part)...)
	}
	return problems
}
