package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestABadStatusFailsAProbeAndNotAHook(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	at := server.Listener.Addr().(*net.TCPAddr)
	target, get := Target{IP: at.IP.String()}, &corev1.HTTPGetAction{Port: intstr.FromInt(at.Port)}

	const want = "HTTP probe failed with statuscode: 404"
	if err := target.check(t.Context(), corev1.ProbeHandler{HTTPGet: get}); err == nil || err.Error() != want {
		t.Errorf("the probe gave %v, want %s", err, want)
	}
	if err := target.Hook(t.Context(), &corev1.LifecycleHandler{HTTPGet: get}); err != nil {
		t.Errorf("the hook failed though it was answered: %v", err)
	}
	server.Close()
	if err := target.Hook(t.Context(), &corev1.LifecycleHandler{HTTPGet: get}); err == nil {
		t.Error("the hook passed with no server")
	}
}
