package runtime

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/image"
)

func TestCommandLine(t *testing.T) {
	for _, test := range []struct{ entrypoint, cmd, command, args, want string }{
		{"e", "c", "", "", "e c"},
		{"e", "c", "k", "", "k"},
		{"e", "c", "", "a", "e a"},
		{"e", "c", "k", "a", "k a"},
		{"", "c", "", "", "c"},
		{"", "", "", "", ""},
	} {
		p, err := renderProcess(&cri.ContainerConfig{Command: strings.Fields(test.command), Args: strings.Fields(test.args)},
			image.Config{Entrypoint: strings.Fields(test.entrypoint), Cmd: strings.Fields(test.cmd)}, "host")
		if !slices.Equal(p.Args, strings.Fields(test.want)) || (err != nil) != (test.want == "") {
			t.Errorf("%+v: got %q, %v", test, p.Args, err)
		}
	}
}

func TestParseSignal(t *testing.T) {
	for text, want := range map[string]unix.Signal{
		"SIGQUIT": 3, "term": 15, "9": 9, "SIGRTMIN+3": 37, "SIGRTMAXMINUS1": 63, "SIGRTMIN": 34, "SIGIOT": 6, "SIGNONE": 0, "0": 0, "65": 0,
	} {
		if got, err := parseSignal(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestCapabilityNamesFollowTheKernel(t *testing.T) {
	got := nameCapabilities(1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_CHECKPOINT_RESTORE)
	if want := []string{"CAP_SYS_ADMIN", "CAP_SETFCAP", "CAP_CHECKPOINT_RESTORE"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
