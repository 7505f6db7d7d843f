// Package yamltext divides YAML that textfile has decoded into its documents.
package yamltext

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/textfile"
)

// Documents returns those that are not empty.
func Documents(text []byte) (found [][]byte, _ error) {
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if value, err := yaml.YAMLToJSON(document); err != nil {
			return nil, err
		} else if string(value) != "null" {
			found = append(found, document)
		}
	}
}

// ErrEmpty reports a file with no document.
var ErrEmpty = errors.New("found 0 documents, need exactly one")

// ReadOne returns the only document of a file.
func ReadOne(path string) ([]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	switch found, err := Documents(text); {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, ErrEmpty
	case len(found) > 1:
		return nil, fmt.Errorf("found %d documents, need exactly one", len(found))
	default:
		return found[0], nil
	}
}
