package podspec

import (
	"fmt"
	"strings"

	"cluster.local/proa/internal/textfile"
)

// lookUpEnvFile finds a key in lines of KEY=value or KEY='value'. Between quotes
// all is literal, line ends too; after them a comment may follow.
func lookUpEnvFile(text, key string) (value string, found bool, err error) {
	text = string(textfile.Clean([]byte(text)))
	for all := text; ; {
		if text = strings.TrimLeft(text, " \t\n"); text == "" {
			return "", false, nil
		}
		fault := func(what string) (string, bool, error) { // the text may be secret, so it is not shown
			return "", false, fmt.Errorf("line %d %s", 1+strings.Count(all[:len(all)-len(text)], "\n"), what)
		}
		line, rest, _ := strings.Cut(text, "\n")
		name, value, assigned := strings.Cut(line, "=")
		switch {
		case line[0] == '#':
			text = rest
			continue
		case !assigned || name == "":
			return fault("is not KEY='value'")
		case strings.HasPrefix(value, "'"):
			var closed bool
			if value, rest, closed = strings.Cut(text[len(name)+len("='"):], "'"); !closed {
				return fault("has a quote that is not closed")
			}
			line, rest, _ = strings.Cut(rest, "\n")
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				return fault("has text after its closing quote")
			}
		default:
			value = strings.TrimRight(value, " \t")
		}
		if strings.TrimSpace(name) == key {
			return value, true, nil
		}
		text = rest
	}
}
