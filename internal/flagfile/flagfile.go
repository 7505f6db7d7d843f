// Package flagfile sets a command's flags from a YAML file.
//
// A key is a flag's name, and a list repeats the flag. A flag that was given on
// the command line keeps its value. A byte order mark, CRLF line ends and empty
// documents make no difference.
package flagfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"cluster.local/proa/internal/textfile"
)

// Flag is the name of the flag that names the file. It is not a key.
const Flag = "config"

// Apply sets the flags that the file at path names.
func Apply(flags *pflag.FlagSet, path string) error {
	data, err := textfile.Read(path)
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	if err := apply(flags, data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func apply(flags *pflag.FlagSet, data []byte) error {
	seen := map[string]int{}
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && !isNull(root) {
			return fmt.Errorf("line %d: expected lines of the form `FLAG: VALUE`", root.Line)
		}
		for i := 0; i < len(root.Content); i += 2 {
			key := root.Content[i]
			if first := seen[key.Value]; first != 0 {
				return fmt.Errorf("line %d: %s is set on line %d already", key.Line, key.Value, first)
			}
			seen[key.Value] = key.Line
			if err := set(flags, key.Value, root.Content[i+1]); err != nil {
				return fmt.Errorf("line %d: %w", key.Line, err)
			}
		}
	}
}

func set(flags *pflag.FlagSet, name string, value *yaml.Node) error {
	flag := flags.Lookup(name)
	if flag == nil || name == Flag || name == "help" {
		return fmt.Errorf("unknown key %q; the keys are %s", name, keys(flags))
	}
	if flag.Changed {
		return nil
	}
	texts, err := words(resolve(value), flag.Value)
	if err != nil {
		return fmt.Errorf("%s %w", name, err)
	}
	for _, text := range texts {
		if err := flag.Value.Set(text); err != nil {
			return fmt.Errorf("%s cannot be %q: %w", name, text, err)
		}
		flag.Changed = true
	}
	return nil
}

// words returns what the flag would have been given, once for each.
func words(value *yaml.Node, flag pflag.Value) (texts []string, err error) {
	kind := strings.ToLower(flag.Type())
	isMap := strings.HasPrefix(kind, "stringto") || strings.HasPrefix(kind, "map")
	switch {
	case isNull(value):
		return nil, nil
	case value.Kind == yaml.ScalarNode:
		return []string{value.Value}, nil
	case value.Kind == yaml.MappingNode && !isMap:
		return nil, errors.New("takes no map")
	case !isMap && !strings.HasSuffix(kind, "slice") && !strings.HasSuffix(kind, "array") && !strings.HasSuffix(kind, "list"):
		return nil, errors.New("takes one value, not a list")
	}
	for i, item := range value.Content {
		if item = resolve(item); item.Kind != yaml.ScalarNode {
			return nil, errors.New("takes plain values, with no list or map inside")
		} else if value.Kind == yaml.MappingNode && i%2 == 1 {
			texts[len(texts)-1] += "=" + item.Value
		} else {
			texts = append(texts, item.Value)
		}
	}
	return texts, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func keys(flags *pflag.FlagSet) string {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && flag.Name != Flag && flag.Name != "help" {
			names = append(names, flag.Name)
		}
	})
	return strings.Join(names, ", ")
}
