package launch

import (
	"slices"
	"testing"
)

func FuzzAccounts(f *testing.F) {
	f.Add("root:x:0:0::/root:\r\nweb:x:7:8::/web:/bin/sh\n", "web:x:8:\nlogs:x:9:web,a\n", "web")
	f.Fuzz(func(t *testing.T, passwd, group, name string) {
		if id, home, err := (User{Name: name}).resolve(passwd, group); err == nil && (home == "" || !slices.Contains(id.Groups, id.GID)) {
			t.Fatalf("got %v at %q", id, home)
		}
		if id, _, err := (User{Name: "1000"}).resolve(passwd, group); err == nil && id.UID != 1000 {
			t.Fatalf("the image made the user 1000 into %d", id.UID)
		}
	})
}
