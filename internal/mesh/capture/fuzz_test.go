package capture

import (
	"net/netip"
	"strings"
	"testing"
)

func FuzzSelect(f *testing.F) {
	f.Add("excludeInboundPorts=80, 81\nincludeOutboundIPRanges=10.0.0.0/8\nexcludeInterfaces=eth1")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Select(strings.Split(text, "\n")); err == nil && len(s.chains(netip.MustParseAddr("10.96.0.10"))) == 0 {
			t.Fatal("nothing is captured")
		}
	})
}
