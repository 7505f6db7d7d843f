package cli

import "testing"

func TestAMistypedSubcommandFails(t *testing.T) {
	for _, command := range []string{"image", "mesh", "node", "snapshot", "token"} {
		if status := Main([]string{command, "mistyped"}); status != 1 {
			t.Errorf("proa %s mistyped ended with status %d", command, status)
		}
	}
}
