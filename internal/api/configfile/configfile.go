// Package configfile reads the API server's standard configuration files.
//
// A file holds one YAML or JSON document. A byte order mark, CRLF line ends and
// empty documents make no difference. An unknown field is an error, since a
// misspelt rule would otherwise be dropped in silence.
package configfile

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	auditinstall "k8s.io/apiserver/pkg/apis/audit/install"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/textfile/yamltext"
)

// Read returns a file's document, both decoded into the internal type T and as JSON.
func Read[T runtime.Object](path string) (config T, document []byte, err error) {
	if document, err = yamltext.ReadOne(path); err == nil {
		document, err = yaml.YAMLToJSONStrict(document)
	}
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
