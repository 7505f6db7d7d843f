package join

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func prefixes(text string) (all []netip.Prefix) {
	for word := range strings.FieldsSeq(text) {
		all = append(all, netip.MustParsePrefix(word))
	}
	return all
}

// outcome is the error's text, or else the value's.
func outcome[T any](value T, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(value)
}

func TestRangesAreCompletedAndChecked(t *testing.T) {
	for _, c := range []struct{ pods, services, ips, want string }{
		{"", "", "", "{[10.244.0.0/16] [10.96.0.0/12]}"},
		{"", "", "fd01::1 192.0.2.1", "{[fd00:10:244::/56 10.244.0.0/16] [fd00:10:96::/112 10.96.0.0/12]}"},
		{"", "fd02::/112", "", "{[fd00:10:244::/56] [fd02::/112]}"},
		{"10.1.0.0/16 10.2.0.0/16", "", "", "at most one IPv4"},
		{"10.1.0.0/16", "fd02::/112", "", "same IP families"},
		{"10.1.0.1/16", "", "", "did you mean 10.1.0.0/16"},
		{"10.1.0.0/25", "", "", "each node gets a /24"},
		{"", "10.1.0.0/29", "", "at least 16"},
		{"10.0.0.0/8", "", "", "overlaps"},
		{"127.0.0.0/8", "", "", "no range of unicast"},
	} {
		var ips []netip.Addr
		for word := range strings.FieldsSeq(c.ips) {
			ips = append(ips, netip.MustParseAddr(word))
		}
		if got := outcome(Ranges{prefixes(c.pods), prefixes(c.services)}.Complete(ips)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAllocate(t *testing.T) {
	ranges := Ranges{Pods: prefixes("10.1.0.0/22 fd01::/48")}
	for taken, want := range map[string]string{
		"":                                   "[10.1.0.0/24 fd01::/64]",
		"10.1.0.0/24 10.1.2.0/24 fd01::/49":  "[10.1.1.0/24 fd01:0:0:8000::/64]",
		"10.1.0.128/25 10.1.1.7/32 fd02::/8": "every /64 of the pods' range fd01::/48 has a node",
		"0.0.0.0/0":                          "every /24",
	} {
		if got := outcome(ranges.Allocate(prefixes(taken))); !strings.HasPrefix(got, want) {
			t.Errorf("with %s taken: got %s", taken, got)
		}
	}
}

func TestAllocateFindsEveryFreeShareOnce(t *testing.T) {
	whole := netip.MustParsePrefix("10.1.0.0/20")
	rapid.Check(t, func(t *rapid.T) {
		taken := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
			address := netip.AddrFrom4([4]byte{10, 1, rapid.ByteMax(20).Draw(t, "third"), rapid.Byte().Draw(t, "last")})
			return netip.PrefixFrom(address, rapid.IntRange(21, 28).Draw(t, "bits"))
		}), 0, 6).Draw(t, "taken")
		for third := range byte(16) {
			if want := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, third, 0}), 24); !slices.ContainsFunc(taken, want.Overlaps) {
				if got, err := (Ranges{Pods: []netip.Prefix{whole}}).Allocate(taken); err != nil || got[0] != want {
					t.Fatalf("got %s, %v; want %s", got, err, want)
				}
				taken = append(taken, want)
			}
		}
		if got, err := (Ranges{Pods: []netip.Prefix{whole}}).Allocate(taken); !Refused(err) {
			t.Fatalf("a full range gave %s, %v", got, err)
		}
	})
}

func TestATokenReadsAsSavedAndLastsAsSaid(t *testing.T) {
	token, now := newToken(strings.Repeat("a", 52)), time.Now()
	read, err := ParseToken("\ufeff" + token.Text() + "\r\n")
	if read != token || err != nil {
		t.Fatalf("got %v, %v", read, err)
	}
	if _, err := ParseToken(token.Text()[:80]); err == nil {
		t.Error("a token that was cut short was read")
	}
	record := token.record(Terms{Expires: now})
	if err := token.judge(record, false, now.Add(-time.Millisecond)); err != nil {
		t.Error(err)
	}
	if token.judge(record, false, now) == nil {
		t.Error("it outlasted its time")
	}
	if record.Type = "Opaque"; token.judge(record, false, now.Add(-time.Hour)) == nil {
		t.Error("an ordinary Secret passed for a token's")
	}
}

func TestParseServer(t *testing.T) {
	for text, want := range map[string]string{
		"https://one.example:443/": "one.example:443",
		"192.0.2.1":                "192.0.2.1:6443",
		"https://[fd01::1]":        "[fd01::1]:6443",
		"http://192.0.2.1":         "not a server's URL",
		"https://a/api":            "not a server's URL",
		"":                         "not a server's URL",
	} {
		if got := outcome(ParseServer(text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s", text, got)
		}
	}
}

func TestADataDirectoryIsOursOrLeftAlone(t *testing.T) {
	for content, want := range map[string]string{`{"format": 99}`: "use a newer proa", `{"format": 1}`: "is damaged", `{`: "is damaged"} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, StateFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := outcome(LoadState(dir)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", content, got)
		}
		if got := outcome(0, Claim(filepath.Dir(dir))); !strings.Contains(got, "holds other files") {
			t.Errorf("a folder in use: got %s", got)
		}
	}
}
