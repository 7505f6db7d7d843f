// Package manifest applies users' files to a cluster in an order that works, and waits for what they start.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"cluster.local/proa/internal/textfile"
)

// maxSize bounds one file.
const maxSize = 64 << 20

// An Object is one that a user wrote.
type Object = *unstructured.Unstructured

// Read returns the objects in a file, a URL, standard input ("-"), a kustomization, or a folder and those below it.
func Read(path string) (objects []Object, err error) {
	if info, statErr := os.Stat(path); statErr != nil || !info.IsDir() {
		objects, err = readFile(path)
	} else {
		objects, err = readFolder(path)
	}
	if err == nil && len(objects) == 0 {
		err = fmt.Errorf("%s holds no objects", path)
	}
	return objects, err
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

// readFolder leaves a folder that has a kustomization to that, but only if it was
// named itself: bases and overlays side by side are alternatives.
func readFolder(root string) (objects []Object, err error) {
	if slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		_, err := os.Stat(filepath.Join(root, name))
		return err == nil
	}) {
		return kustomize(root)
	}
	err = filepath.WalkDir(root+"/", func(path string, entry fs.DirEntry, err error) error {
		switch hidden := path != root+"/" && strings.HasPrefix(filepath.Base(path), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case isKustomization(entry.Name()):
			return fmt.Errorf("%s has a kustomization below it; name the one that you want, such as -f %s", root, filepath.Dir(path))
		case hidden || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			return nil
		}
		more, err := readFile(path)
		objects = append(objects, more...)
		return err
	})
	return objects, err
}

// savedFiles decodes the YAML that kustomize would misread: what has a byte-order
// mark, or CR alone for line ends. Any other file may be a ConfigMap's data, and keeps its bytes.
type savedFiles struct{ filesys.FileSystem }

func (files savedFiles) ReadFile(path string) ([]byte, error) {
	saved, err := files.FileSystem.ReadFile(path)
	ext := strings.ToLower(filepath.Ext(path))
	if ext != ".yaml" && ext != ".yml" && !isKustomization(filepath.Base(path)) {
		return saved, err
	}
	if text := textfile.Clean(saved); !bytes.Equal(text, bytes.ReplaceAll(saved, []byte("\r\n"), []byte("\n"))) {
		return text, err
	}
	return saved, err
}

func kustomize(dir string) ([]Object, error) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(savedFiles{filesys.MakeFsOnDisk()}, dir)
	if err != nil {
		return nil, fmt.Errorf("the kustomization in %s: %w", dir, err)
	}
	text, err := built.AsYaml()
	if err != nil {
		return nil, err
	}
	return parse(dir, text)
}

func open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	} else if !strings.HasPrefix(path, "https://") && !strings.HasPrefix(path, "http://") {
		return os.Open(path)
	}
	response, err := (&http.Client{Timeout: time.Minute}).Get(path)
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("%s answered %s", path, response.Status)
	}
	return response.Body, nil
}

func readFile(path string) ([]Object, error) {
	if isKustomization(filepath.Base(path)) {
		return kustomize(filepath.Dir(path))
	}
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := textfile.ReadAll(file, maxSize)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return parse(path, text)
}

func parse(source string, text []byte) (objects []Object, err error) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for {
		var raw json.RawMessage
		var more []Object
		if err = decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err == nil && len(raw) > 0 && string(raw) != "null" {
			more, err = decode(raw)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, object %d: %w", source, len(objects)+1, err)
		}
		objects = append(objects, more...)
	}
}

// decode takes lists apart.
func decode(raw []byte) (objects []Object, err error) {
	decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(raw, nil, nil)
	if list, ok := decoded.(*unstructured.UnstructuredList); ok && err == nil {
		for i, item := range list.Items {
			if item.GetKind() == "" || item.GetAPIVersion() == "" {
				return nil, fmt.Errorf("its item %d has no kind or no apiVersion", i+1)
			}
			objects = append(objects, &list.Items[i])
		}
		return objects, nil
	} else if object, ok := decoded.(Object); ok && err == nil && object.GetAPIVersion() != "" {
		return []Object{object}, nil
	} else if err == nil || runtime.IsMissingKind(err) {
		return nil, errors.New("it has no kind or no apiVersion")
	}
	return nil, errors.New("it is not a Kubernetes object")
}
