package kinds

import (
	"regexp"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"cluster.local/proa/internal/api/check"
)

// The CEL environment takes megabytes, so it waits for the first expression.
var (
	celEnvironment = sync.OnceValue(func() *environment.EnvSet {
		return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	})
	plainCompiler = sync.OnceValue(func() plugincel.Compiler { return plugincel.NewCompiler(celEnvironment()) })
	celIdentifier = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`) })
)

// A celScope is what the expressions of one policy can refer to.
type celScope struct {
	compiler plugincel.Compiler
	declared plugincel.OptionalVariableDeclarations
}

// newScope checks a policy's variables, and returns a scope that has them.
func newScope(f check.Field, variables []admissionv1.Variable, declared plugincel.OptionalVariableDeclarations) celScope {
	if len(variables) == 0 {
		return celScope{plainCompiler(), declared}
	}
	compiler, err := plugincel.NewCompositedCompiler(celEnvironment())
	if err != nil {
		f.Add(field.InternalError(f.Path(), err))
		return celScope{plainCompiler(), declared}
	}
	for at, v := range check.Each(f, variables) {
		if at.At("name").Present(strings.TrimSpace(v.Name)) && !celIdentifier().MatchString(v.Name) {
			at.At("name").Invalid(v.Name, "name is not a valid CEL identifier")
		}
		if at.At("expression").Present(strings.TrimSpace(v.Expression)) {
			result := compiler.CompileAndStoreVariable(&validating.Variable{Name: v.Name, Expression: v.Expression}, declared, environment.NewExpressions)
			if result.Error != nil {
				at.At("expression").Invalid(v.Expression, result.Error.Detail)
			}
		}
	}
	return celScope{compiler, declared}
}

// compile requires an expression, of the type that its role calls for.
func (s celScope) compile(f check.Field, expression plugincel.ExpressionAccessor) {
	if !f.Present(strings.TrimSpace(expression.GetExpression())) {
		return
	}
	if result := s.compiler.CompileCELExpression(expression, s.declared, environment.NewExpressions); result.Error != nil {
		f.Invalid(expression.GetExpression(), result.Error.Detail)
	}
}

func validateMatchConditions(f check.Field, conditions []admissionv1.MatchCondition, hasParams bool) {
	names := check.Seen[string]{}
	for at, c := range check.AtMost(f, conditions, 64) {
		at.At("name").Must(c.Name, check.QualifiedName)
		names.Once(at.At("name"), c.Name)
		scope := celScope{plainCompiler(), plugincel.OptionalVariableDeclarations{HasParams: hasParams, HasAuthorizer: true}}
		scope.compile(at.At("expression"), &matchconditions.MatchCondition{Expression: c.Expression})
	}
}
