package api

import (
	"net/http"
	"slices"
	"time"

	apifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"

	"cluster.local/proa/internal/api/inprocess"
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

// withTimeout cuts off a network client at the deadline. Upstream's filter takes a
// goroutine for that, whose stack must grow anew for each request. A caller in this
// process is spared it, as it cannot stall a read or a write. So is a write, whose
// handler answers by itself at the deadline.
func withTimeout(handler http.Handler, c *genericserver.Config) http.Handler {
	timed := filters.WithTimeoutForNonLongRunningRequests(handler, c.LongRunningFunc)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		deadline, limited := req.Context().Deadline()
		switch {
		case inprocess.Carried(req):
			handler.ServeHTTP(w, req)
		case limited && slices.Contains([]string{"create", "update", "patch"}, info.Verb) && !c.LongRunningFunc(req, info):
			defer hangUpAt(deadline.Add(lastWords), w)()
			handler.ServeHTTP(w, req)
		default:
			timed.ServeHTTP(w, req)
		}
	})
}

// lastWords is the time that a handler has, after the deadline, to say that it has passed.
const lastWords = time.Second

// hangUpAt fails a request's reads and writes from some time on, unless it is stopped first.
func hangUpAt(when time.Time, w http.ResponseWriter) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(time.Until(when), func() {
		defer close(done)
		stream := http.NewResponseController(w)
		_, _ = stream.SetReadDeadline(when), stream.SetWriteDeadline(when) // They fail only if it is closed.
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}
