package relay

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

func TestRouteKeepsTheHostsOwnAddressesOutOfReach(t *testing.T) {
	servers := func() []netip.Addr {
		return []netip.Addr{netip.MustParseAddr("127.0.0.53"), netip.MustParseAddr("192.0.2.53")}
	}
	for wanted, want := range map[string]string{
		"198.51.100.7:443":      "198.51.100.7:443",
		"10.1.2.3:53":           "10.1.2.3:53",
		"169.254.53.1:53":       "127.0.0.53:53",
		"169.254.53.2:53":       "192.0.2.53:53",
		"169.254.53.3:53":       "127.0.0.53:53",
		"169.254.53.1:80":       "refused",
		"169.254.1.1:80":        "refused",
		"127.0.0.1:80":          "refused",
		"127.0.0.53:53":         "refused",
		"[::ffff:127.0.0.1]:80": "refused",
		"0.0.0.0:80":            "refused",
		"0.1.2.3:80":            "refused",
		"224.0.0.251:5353":      "refused",
		"255.255.255.255:67":    "refused",
	} {
		got := "refused"
		if target, ok := route(netip.MustParseAddrPort(wanted), servers); ok {
			got = target.String()
		}
		if got != want {
			t.Errorf("%s goes to %s, want %s", wanted, got, want)
		}
	}
}

func TestNodeResolvConf(t *testing.T) {
	for host, want := range map[string]string{
		"": "nameserver 169.254.53.1\n",
		"\ufeffnameserver 10.0.0.1\r\n# nameserver 10.0.0.9\r\nnameserver ::1\r\nsearch corp.example\r\n": "nameserver 169.254.53.1\nnameserver 169.254.53.2\nsearch corp.example\n",
	} {
		path := filepath.Join(t.TempDir(), "resolv.conf")
		if err := os.WriteFile(path, []byte(host), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := string(NodeResolvConf(path)); got != want {
			t.Errorf("for %q got %q, want %q", host, got, want)
		}
	}
}
