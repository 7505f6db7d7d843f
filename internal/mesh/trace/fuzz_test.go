package trace

import "testing"

func FuzzTraceparent(f *testing.F) {
	f.Add("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	f.Fuzz(func(t *testing.T, header string) {
		span := Continue(header, 50)
		if child := Continue(span.Traceparent(), 50); child.Trace != span.Trace || child.Parent != span.ID || child.Sampled != span.Sampled {
			t.Fatalf("%q does not carry the trace on", span.Traceparent())
		}
	})
}
