// Package configfile reads the API server's standard configuration files.
//
// A file holds one YAML or JSON document. A byte order mark, CRLF line ends and
// empty documents make no difference. An unknown field is an error, since a
// misspelt rule would otherwise be dropped in silence.
package configfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	auditinstall "k8s.io/apiserver/pkg/apis/audit/install"
	"sigs.k8s.io/yaml"
)

// Read returns a file's document, both decoded into the internal type T and as JSON.
func Read[T runtime.Object](path string) (config T, document []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return config, nil, err
	}
	defer file.Close()
	document, err = onlyDocument(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return config, nil, err
	}
	scheme := runtime.NewScheme()
	install.Install(scheme)
	auditinstall.Install(scheme)
	decoded, kind, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(document, nil, nil)
	switch {
	case runtime.IsMissingKind(err) || runtime.IsMissingVersion(err):
		// Upstream's error quotes the document, which may hold keys.
		return config, nil, errors.New("apiVersion and kind are required")
	case runtime.IsNotRegisteredError(err):
		return config, nil, fmt.Errorf("%s is not a known configuration", kind)
	case err != nil:
		return config, nil, err
	}
	config, ok := decoded.(T)
	if !ok {
		return config, nil, fmt.Errorf("kind %s does not belong in this file", kind.Kind)
	}
	return config, document, nil
}

func onlyDocument(text io.Reader) ([]byte, error) {
	var found [][]byte
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(text)); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(document, []byte("null")) {
			found = append(found, document)
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("found %d documents, need exactly one", len(found))
	}
	return found[0], nil
}
