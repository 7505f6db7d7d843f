package plugin

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
)

func TestThePluginAnswersInTheVersionThatWasAskedFor(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			var r Request
			if json.NewDecoder(conn).Decode(&r) == nil {
				fmt.Fprint(conn, `{"Result":{"cniVersion":"1.0.0","interfaces":[{"name":"eth0"}],"ips":[{"address":"10.0.0.2/32","interface":0}]}}`)
			}
			conn.Close()
		}
	}()
	const before = `,"prevResult":{"dns":{"domain":"d"},"interfaces":[{"name":"br0"}]}`
	for _, c := range []struct{ name, command, id, version, more, want string }{
		{Name, "ADD", "c", "1.0.0", "", `0 {"cniVersion":"1.0.0","interfaces":[{"name":"eth0"}],"ips":[{"address":"10.0.0.2/32","interface":0}]}`},
		{Name, "ADD", "c", "0.3.1", "", `0 {"cniVersion":"0.3.1","interfaces":[{"name":"eth0"}],"ips":[{"address":"10.0.0.2/32","interface":0,"version":"4"}]}`},
		{Name, "ADD", "c", "1.0.0", before, `0 {"cniVersion":"1.0.0","dns":{"domain":"d"},"interfaces":[{"name":"br0"},{"name":"eth0"}],"ips":[{"address":"10.0.0.2/32","interface":1}]}`},
		{Loopback, "ADD", "c", "0.4.0", before, `0 {"cniVersion":"0.4.0","dns":{"domain":"d"},"interfaces":[{"name":"br0"}]}`},
		{Name, "DEL", "c", "1.0.0", "", `0 `},
		{Name, "VERSION", "", "0.4.0", "", `0 {"cniVersion":"0.4.0","supportedVersions":["0.3.0","0.3.1","0.4.0","1.0.0"]}`},
		{Name, "ADD", "c", "2.0.0", "", `1 {"cniVersion":"2.0.0","code":1,`},
		{Name, "MOVE", "c", "0.4.0", "", `1 {"cniVersion":"0.4.0","code":4,"msg":"CNI_COMMAND`},
		{Name, "ADD", "", "1.0.0", "", `1 {"cniVersion":"1.0.0","code":4,"msg":"CNI_CONTAINERID`},
		{Name, "ADD", "c", "1.0.0", ",", `1 {"cniVersion":"1.0.0","code":6,`},
		{Name, "ADD", "c", "1.0.0", `,"socket":"/absent"`, `1 {"cniVersion":"1.0.0","code":11,`},
	} {
		env := map[string]string{"CNI_COMMAND": c.command, "CNI_CONTAINERID": c.id}
		var output strings.Builder
		code := Main(c.name, func(key string) string { return env[key] }, strings.NewReader(fmt.Sprintf(`{"cniVersion":%q,"socket":%q%s}`, c.version, socket, c.more)), &output)
		if got := fmt.Sprint(code, " ", output.String()); !strings.HasPrefix(got, c.want) || code == 0 && got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
