// Package resolvconf reads resolv.conf.
package resolvconf

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	"cluster.local/proa/internal/textfile"
)

// A Config is what a resolv.conf says.
type Config struct {
	Servers, Searches, Options []string
}

// Read reads a file. As for the C library, a missing one is empty.
func Read(path string) Config {
	data, _ := os.ReadFile(path)
	return Parse(string(data))
}

// Parse reads the text of a file, and skips what it does not understand.
func Parse(text string) (config Config) {
	for line := range strings.Lines(string(textfile.Clean([]byte(text)))) {
		if i := strings.IndexAny(line, "#;"); i >= 0 {
			line = line[:i]
		}
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "nameserver":
			config.Servers = append(config.Servers, words[1])
		case words[0] == "search":
			config.Searches = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
		case words[0] == "options":
			config.Options = append(config.Options, words[1:]...)
		}
	}
	return config
}

// Addresses returns the servers that are addresses.
func (c Config) Addresses() (all []netip.Addr) {
	for _, text := range c.Servers {
		if address, err := netip.ParseAddr(text); err == nil {
			all = append(all, address)
		}
	}
	return all
}
