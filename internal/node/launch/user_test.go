package launch

import (
	"fmt"
	"testing"
)

func TestResolveUser(t *testing.T) {
	const passwd = "\ufeffroot:x:0:0::/root:/bin/sh\r\n# note\n\nweb:x:33:44::/srv:/bin/false\n5000:x:0:0::/:/bin/sh\n-1:x:0:0::/:/bin/sh\n"
	const group = "root:x:0:\nweb:x:44:\nstaff:x:50:other,web\r\n"
	for _, test := range []struct {
		user User
		want string
	}{
		{User{}, "{0 0 [0]} /root"},
		{User{Name: "web"}, "{33 44 [44 50]} /srv"},
		{User{Name: "33", Groups: []uint32{7, 44}}, "{33 44 [7 44 50]} /srv"},
		{User{Name: "web", Strict: true}, "{33 44 [44]} /srv"},
		{User{Name: "web", Group: "staff"}, "{33 50 [50]} /srv"},
		{User{Name: "5000"}, "{5000 0 [0]} /"}, // a number is never a name
		{User{Name: "-1"}, "error"},
		{User{Name: "4294967296"}, "error"},
		{User{Name: "absent"}, "error"},
		{User{Group: "absent"}, "error"},
	} {
		id, home, err := test.user.resolve(passwd, group)
		got := fmt.Sprint(id, " ", home)
		if err != nil {
			got = "error"
		}
		if got != test.want {
			t.Errorf("%+v: got %s (%v), want %s", test.user, got, err, test.want)
		}
	}
}
