package cni

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

// runPlugin returns its exit code and its output.
func runPlugin(runDir, command, pod string) string {
	namespace, name, _ := strings.Cut(pod, "/")
	env := map[string]string{
		"CNI_COMMAND": command, "CNI_CONTAINERID": "c1", "CNI_NETNS": "/ns", "CNI_ARGS": "IgnoreUnknown=1;K8S_POD_UID=u;K8S_POD_NAMESPACE=" + namespace + ";K8S_POD_NAME=" + name,
	}
	config := fmt.Sprintf(`{"cniVersion":"1.1.0","cni_agent_run_dir":%q,"exclude_namespaces":["kube-system"],"prevResult":{"ips":[]},
		"cni.dev/valid-attachments":[{"containerID":"c2"}]}`, runDir)
	var output strings.Builder
	code := plugin.Main(func(key string) string { return env[key] }, strings.NewReader(config), &output)
	return strings.TrimSpace(fmt.Sprint(code, " ", output.String()))
}

func TestThePluginAsksTheAgent(t *testing.T) {
	runDir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(runDir, plugin.Socket), nil, 0o600)) // stale
	listener, err := Listen(runDir)
	must(t, err)
	heard := make(chan plugin.Request, 1)
	go func() {
		_ = Serve(t.Context(), listener, func(_ context.Context, r plugin.Request) error {
			if heard <- r; r.Name == "bad" {
				return errors.New("no capture")
			}
			return nil
		})
	}()
	for _, c := range []struct{ command, pod, want, heard string }{
		{"ADD", "shop/web", `0 {"ips":[]}`, "{ADD c1 /ns shop web u [c2]}"},
		{"ADD", "shop/bad", `1 {"cniVersion":"1.1.0","code":11,"msg":"no capture"}`, "{ADD c1 /ns shop bad u [c2]}"},
		{"ADD", "kube-system/bad", `0 {"ips":[]}`, ""},
		{"ADD", "istio-system/ztunnel-x", `0 {"ips":[]}`, ""},
		{"CHECK", "shop/web", "0", "{CHECK c1 /ns shop web u [c2]}"},
		{"DEL", "shop/web", "0", "{DEL c1 /ns shop web u [c2]}"},
		{"GC", "/", "0", "{GC c1 /ns   u [c2]}"},
		{"STATUS", "/", "0", ""},
		{"MOVE", "shop/web", `1 {"cniVersion":"1.1.0","code":4,"msg":"CNI_COMMAND \"MOVE\" is unknown"}`, ""},
	} {
		got, request := runPlugin(runDir, c.command, c.pod), ""
		if len(heard) > 0 {
			request = fmt.Sprint(<-heard)
		}
		if got != c.want || request != c.heard {
			t.Errorf("%s %s: got %s after %s, want %s after %s", c.command, c.pod, got, request, c.want, c.heard)
		}
	}
}

func TestWhatThePluginSettlesAlone(t *testing.T) {
	runDir := t.TempDir()
	listener, err := Listen(runDir)
	must(t, err)
	go func() {
		_ = Serve(t.Context(), listener, func(context.Context, plugin.Request) error { return errors.New("asked") })
	}()
	for _, c := range []struct{ command, version, want string }{
		{"GC", "1.1.0", ""}, // with no list of attachments
		{"VERSION", "0.4.0", `{"cniVersion":"0.4.0"`},
		{"ADD", "2.0.0", `{"cniVersion":"2.0.0"`},
	} {
		var output strings.Builder
		code := plugin.Main(func(string) string { return c.command }, strings.NewReader(fmt.Sprintf(`{"cniVersion":%q,"cni_agent_run_dir":%q}`, c.version, runDir)), &output)
		if first, _, _ := strings.Cut(output.String(), ","); first != c.want || (code != 0) != (c.command == "ADD") {
			t.Errorf("%+v: got %d %s", c, code, &output)
		}
	}
}

func TestWithoutTheAgentOnlyPodsOutsideTheMeshStart(t *testing.T) {
	const ambient, none = `{"metadata":{"labels":{"istio.io/dataplane-mode":"ambient"}}}`, `{"metadata":{"labels":{"istio.io/dataplane-mode":"none"}}}`
	objects := map[string]string{
		"plain": `{}`, "plain/pods/web": `{}`, "plain/pods/in": ambient, "plain/pods/sidecar": `{"spec":{"initContainers":[{"name":"istio-validation"}]}}`,
		"meshed": ambient, "meshed/pods/web": `{}`, "meshed/pods/out": none,
	}
	for pod, starts := range map[string]bool{"plain/web": true, "meshed/out": true, "plain/in": false, "plain/sidecar": false, "meshed/web": false, "plain/unknown": false} {
		runDir := t.TempDir()
		api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The agent is back by the time of the answer, and refuses whichever pod waits for it.
			if listener, err := Listen(runDir); err == nil {
				go func() {
					_ = Serve(t.Context(), listener, func(context.Context, plugin.Request) error { return errors.New("asked") })
				}()
			}
			text, found := objects[strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/")]
			if !found || r.Header.Get("Authorization") != "Bearer token" {
				http.Error(w, "{}", http.StatusNotFound)
			}
			fmt.Fprint(w, text)
		}))
		defer api.Close()
		root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
		credentials, err := json.Marshal(plugin.Credentials{Server: api.URL, Root: string(root), Token: "token"})
		must(t, errors.Join(err, os.WriteFile(filepath.Join(runDir, plugin.CredentialsFile), credentials, 0o600)))
		if got := runPlugin(runDir, "DEL", pod); got != "0" {
			t.Errorf("DEL %s: %s", pod, got)
		}
		if got := runPlugin(runDir, "ADD", pod); strings.HasPrefix(got, "0") != starts {
			t.Errorf("ADD %s: %s", pod, got)
		}
	}
}
