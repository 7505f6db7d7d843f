package install

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/textfile"
)

const maxFile = 1 << 20

// A node is a value of YAML: a tree, a list of nodes, or a scalar.
type (
	node = any
	tree = map[string]node
)

// An Overlay is the spec of IstioOperator files and single settings, each laid over those before it.
type Overlay tree

// ReadFile overlays a file, or stdin for "-".
func (o Overlay) ReadFile(path string, stdin io.Reader) error {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		stdin = file
	}
	text, err := textfile.ReadAll(stdin, maxFile)
	if err == nil {
		err = o.Parse(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Parse overlays each document of a text.
func (o Overlay) Parse(text []byte) error {
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(textfile.Clean(text))))
	for found := 0; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) && found > 0 {
			return nil
		} else if errors.Is(err, io.EOF) {
			return errors.New("it holds no IstioOperator")
		}
		var document, spec tree
		if err == nil {
			document, err = decode(text)
		}
		if err == nil && document == nil {
			continue
		}
		if found++; err == nil {
			spec, err = specOf(document)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", found, err)
		}
		merge(o, spec)
	}
}

func decode(text []byte) (tree, error) {
	var value node
	text, err := yaml.YAMLToJSONStrict(text)
	if err == nil {
		err = utiljson.Unmarshal(text, &value)
	}
	document, ok := value.(tree)
	if err == nil && !ok && value != nil {
		err = errors.New("it is not a map with the key spec")
	}
	return document, err
}

func specOf(document tree) (tree, error) {
	if kind := document["kind"]; kind != nil && kind != "IstioOperator" {
		return nil, fmt.Errorf("its kind is %v, not IstioOperator", kind)
	}
	for _, key := range slices.Sorted(maps.Keys(document)) {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status"}, key) {
			return nil, fmt.Errorf("%s belongs under spec, if anywhere", key)
		}
	}
	spec, ok := document["spec"].(tree)
	if !ok && document["spec"] != nil {
		return nil, errors.New("its spec is not a map")
	}
	return spec, nil
}

// merge goes into maps, and into lists whose items have names. A null takes a setting back.
func merge(base, over tree) {
	for key, value := range over {
		if base[key] = merged(base[key], value); value == nil {
			delete(base, key)
		}
	}
}

func merged(base, over node) node {
	switch over := over.(type) {
	case tree:
		into, ok := base.(tree)
		if !ok {
			into = tree{}
		}
		merge(into, over)
		return into
	case []node:
		into, _ := base.([]node)
		if unnamed := func(item node) bool { return nameOf(item) == "" }; len(over) == 0 || slices.ContainsFunc(slices.Concat(into, over), unnamed) {
			return over
		}
		for _, item := range over {
			if i := indexOf(into, nameOf(item)); i >= 0 {
				into[i] = merged(into[i], item)
			} else {
				into = append(into, merged(nil, item))
			}
		}
		return into
	}
	return over
}

func nameOf(item node) string {
	fields, _ := item.(tree)
	name, _ := fields["name"].(string)
	return name
}

func indexOf(list []node, name string) int {
	return slices.IndexFunc(list, func(item node) bool { return nameOf(item) == name })
}

// Set overlays PATH=VALUE. A path has keys between dots, \. for a dot in a
// key, and [INDEX] or [name:NAME] for an item of a list.
func (o Overlay) Set(setting string) error {
	path, text, ok := strings.Cut(setting, "=")
	steps := stepsOf(strings.TrimPrefix(path, "spec."))
	err := errors.New("write it as PATH=VALUE")
	if ok && len(steps) > 0 {
		_, err = put(tree(o), steps, valueOf(text))
	}
	if err != nil {
		return fmt.Errorf("--set %s: %w", setting, err)
	}
	return nil
}

func stepsOf(path string) (steps []string) {
	const dot = "\x00"
	for step := range strings.SplitSeq(strings.NewReplacer(`\.`, dot, "[", ".[").Replace(path), ".") {
		if step != "" {
			steps = append(steps, strings.ReplaceAll(step, dot, "."))
		}
	}
	return steps
}

// valueOf leaves as text all but what is plainly something else, so that a tag 1.20 stays so.
func valueOf(text string) (value node) {
	if number, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(number, 10) == text {
		return number
	}
	if slices.Contains([]string{"true", "false", "null"}, text) || strings.IndexAny(text, `[{"`) == 0 {
		if converted, err := yaml.YAMLToJSON([]byte(text)); err == nil && utiljson.Unmarshal(converted, &value) == nil {
			return value
		}
	}
	return text
}

func put(at node, steps []string, value node) (_ node, err error) {
	if len(steps) == 0 {
		return value, nil
	}
	step := steps[0]
	if !strings.HasPrefix(step, "[") {
		fields, ok := at.(tree)
		if !ok && at != nil {
			return nil, fmt.Errorf("what comes before %s is not a map", step)
		} else if !ok {
			fields = tree{}
		}
		if fields[step], err = put(fields[step], steps[1:], value); fields[step] == nil {
			delete(fields, step)
		}
		return fields, err
	}
	list, ok := at.([]node)
	if !ok && at != nil {
		return nil, fmt.Errorf("what comes before %s is not a list", step)
	}
	i, err := strconv.Atoi(strings.Trim(step, "[]"))
	if name, named := strings.CutPrefix(strings.Trim(step, "[]"), "name:"); named {
		if i = indexOf(list, name); i < 0 {
			i, list = len(list), append(list, tree{"name": name})
		}
	} else if err != nil || i < 0 || i > len(list) {
		return nil, fmt.Errorf("%s is neither [name:NAME] nor an index from 0 to %d", step, len(list))
	} else if i == len(list) {
		list = append(list, nil)
	}
	list[i], err = put(list[i], steps[1:], value)
	return list, err
}

// convert reads a tree as one of our types.
func convert[T any](from node, into *T) error {
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s is a %s, and must be of the type %s", wrong.Field, wrong.Value, wrong.Type.Kind())
	}
	return err
}
