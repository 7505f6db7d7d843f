package textfile

import (
	"strings"
	"testing"
)

func TestClean(t *testing.T) {
	for _, saved := range []string{
		"é\nb\n", "é\r\nb\r\n", "é\rb\r", "\ufeffé\r\n\ufeffb\n", "\ufeff\ufeffé\nb\n",
		"\xff\xfe\xe9\x00\r\x00\n\x00b\x00\n\x00", "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
	} {
		if got := string(Clean([]byte(saved))); got != "é\nb\n" {
			t.Errorf("%q reads as %q", saved, got)
		}
	}
}

func TestWhatIsNotTextIsNamed(t *testing.T) {
	for saved, want := range map[string]string{
		"a\nJos\xe9\n":                  "line 2 is not text in UTF-8",
		"a\x00\n\x00":                   "line 1 is not text in UTF-8",
		"\xff\xfe\x00\x00a\x00\x00\x00": "line 1 is not text in UTF-8",
	} {
		if _, err := Decode([]byte(saved)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", saved, err, want)
		}
	}
	if _, err := Read("/dev/zero"); err == nil || err.Error() != "read /dev/zero: it is larger than 4 MiB" {
		t.Errorf("an endless file gives %v", err)
	}
}
