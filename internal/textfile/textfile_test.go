package textfile

import "testing"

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
