package api

import (
	"net/http"

	apifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
)

// withFilters puts before a handler what every request passes, the last to act first.
// Upstream's own chain spends as long again on tracing and on timing each filter.
func withFilters(handler http.Handler, c *genericserver.Config) http.Handler {
	handler = apifilters.WithAuthorization(handler, c.Authorization.Authorizer, c.Serializer)
	handler = impersonation.WithConstrainedImpersonation(handler, c.Authorization.Authorizer, c.Serializer)
	handler = apifilters.WithAudit(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc)
	refusal := apifilters.WithFailedAuthenticationAudit(apifilters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	handler = apifilters.WithAuthentication(handler, c.Authentication.Authenticator, refusal, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	handler = apifilters.WithWarningRecorder(handler)
	handler = withTimeout(handler, c)
	handler = apifilters.WithRequestDeadline(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc, c.Serializer, c.RequestTimeout)
	handler = apifilters.WithCacheControl(handler)
	handler = apifilters.WithRequestInfo(handler, c.RequestInfoResolver)
	handler = apifilters.WithRequestReceivedTimestamp(handler)
	handler = filters.WithPanicRecovery(handler, c.RequestInfoResolver)
	return apifilters.WithAuditInit(handler)
}
