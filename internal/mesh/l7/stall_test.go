package l7

import (
	"io"
	"net/http"
	"testing"
	"time"

	"cluster.local/proa/internal/mesh/route"
)

func TestAStalledBodyGets408(t *testing.T) {
	r := newRig(t)
	r.BodyTimeout = 20 * time.Millisecond
	patient := func(_ http.ResponseWriter, in *http.Request) { _, _ = io.Copy(io.Discard, in.Body) }
	for _, protocol := range []route.Protocol{route.HTTP, route.HTTP2} {
		r.route(route.Rule{Backends: r.cluster("web", route.Cluster{Protocol: protocol}, patient)})
		for _, framing := range []string{"Content-Length: 9", "Content-Length: 999999", "Transfer-Encoding: chunked"} {
			r.want(r.raw("POST / HTTP/1.1\r\nHost: a\r\n"+framing+"\r\n\r\n1\r\n"), "408 Request Timeout")
		}
		r.speak(true)
		silent, _ := io.Pipe()
		r.want(r.send(http.MethodPost, "/", silent), "status=408")
	}
}
