package gate

import (
	"fmt"
	"net/http/httptest"
	"testing"
)

func TestWhatARequestNeeds(t *testing.T) {
	for _, test := range []struct{ method, path, want string }{
		{"GET", "/metrics/cadvisor", "get [metrics]"},
		{"GET", "/pods", "get [pods proxy]"},
		{"GET", "/containerLogs/a/b/c", "get [proxy]"},
		{"GET", "/exec/a/b/c", "create [proxy]"},
		{"GET", "/portForward/a/b", "create [proxy]"},
		{"GET", "//exec/a/b/c", "create [proxy]"},
		{"GET", "/metrics/../exec/a/b/c", "create [proxy]"},
		{"GET", "/exec/a/b/..%2F..%2F..%2Fmetrics", "create [proxy]"},
		{"POST", "/stats/summary", "create [stats]"},
	} {
		if verb, subresources := needs(httptest.NewRequest(test.method, test.path, nil)); fmt.Sprint(verb, " ", subresources) != test.want {
			t.Errorf("%s %s needs %s on %v, want %s", test.method, test.path, verb, subresources, test.want)
		}
	}
}
