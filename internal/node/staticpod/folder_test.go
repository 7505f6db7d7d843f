package staticpod

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
)

const clean = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - name: c\n    command:\n    - |\n      one\n      two\n"

func TestAFileReadsAlikeHoweverItWasSavedAndABadOneChangesNothing(t *testing.T) {
	var complaint string
	f := &Folder{Dir: t.TempDir(), NodeName: "n", Complete: func(*corev1.Pod) error { return nil }, Complain: func(err error) { complaint = err.Error() }}
	read := func(name, text string) []*corev1.Pod {
		if err := os.WriteFile(filepath.Join(f.Dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		complaint = ""
		return f.Read()
	}
	want := read("p.yaml", clean)[0].UID
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, test := range []struct{ file, text, complaint string }{
		{"p.yaml", "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), ""},
		{"p.yaml", "---\n# nothing\n---\n" + clean + "---\n\n", ""},
		{"p.yaml", wide, ""},
		{"p.yaml~", "rubbish", ""},
		{".p.yaml", "rubbish", ""},
		{"p.yaml", strings.Replace(clean, "Pod", "Deployment", 1), `kind "Deployment"`},
		{"p.yaml", clean + "  restart: Never\n", `unknown field "restart"`},
		{"p.yaml", clean + "  volumes: [{name: v, secret: {secretName: s}}]\n", `as the volume "v" does`},
		{"p.yaml", clean + "\t- [", "yaml: line"},
		{"q.yaml", clean, "default/p-n is already in"},
	} {
		pods := read(test.file, test.text)
		if len(pods) != 1 || pods[0].UID != want || !strings.Contains(complaint, test.complaint) || test.complaint == "" && complaint != "" {
			t.Errorf("%s with %q gives %d pods and the complaint %q; want the same pod, and %q", test.file, test.text, len(pods), complaint, test.complaint)
		}
	}
}

func TestAFolderThatComesLaterIsFound(t *testing.T) {
	f := &Folder{Dir: filepath.Join(t.TempDir(), "not", "yet"), Complete: func(*corev1.Pod) error { return nil }, Complain: func(err error) { t.Error(err) }}
	if err := errors.Join(f.Open(), os.MkdirAll(f.Dir, 0o755), os.WriteFile(filepath.Join(f.Dir, "p.yaml"), []byte(clean), 0o600)); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var found []*corev1.Pod
	f.Follow(ctx, func() {
		found = f.Read()
		stop()
	})
	if len(found) != 1 {
		t.Errorf("found %d pods, want 1", len(found))
	}
}
