// Command standins serves, on loopback, stand-ins for the images that critest pulls.
// They are packed from this machine's programs.
//
//	standins ADDRESS
package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"cluster.local/proa/internal/node/image"
)

const (
	general = "e2e-test-images/"
	own     = "k8s-staging-cri-tools/"
	// setUID is this program's place in the image that shows whether privileges can be gained.
	setUID = "/whoami"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if os.Args[0] == setUID {
		fmt.Println("Effective uid:", os.Geteuid())
		return
	}
	if len(os.Args) != 2 {
		log.Fatal("usage: standins ADDRESS")
	}
	listener := must(net.Listen("tcp", os.Args[1]))
	go func() {
		for tags, img := range images() {
			for tag := range strings.FieldsSeq(tags) {
				must(0, remote.Write(must(name.NewTag(os.Args[1]+"/"+tag)), img))
			}
		}
		fmt.Println("ready")
	}()
	log.Fatal(http.Serve(listener, registry.New(registry.Logger(log.New(io.Discard, "", 0)))))
}

// images are keyed by all their tags.
func images() map[string]v1.Image {
	// One spec masks /bin/ls, so that must be a file of its own, and the shell must not have it built in.
	busybox, nginx := packed("busybox", "busybox:/bin/ls", "dash:/bin/sh", "ipcs", "pgrep"), packed("busybox", "nginx:/bin/nginx")
	web := func(port string) v1.Image {
		return assemble("", "/bin/nginx -c /nginx.conf -e stderr", nginx, files(0o644, "index.html", "hello", "nginx.conf",
			"daemon off; pid /var/run/nginx.pid; user nobody nogroup; events {} http { access_log off; root /; server { listen "+port+"; }"+
				"client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp; }"))
	}
	all := map[string]v1.Image{
		general + "busybox:1.29-2":              assemble("", "sh", busybox),
		general + "nginx:1.14-2":                web("80"),
		own + "hostnet-nginx-" + runtime.GOARCH: web("12003"),
		general + "httpd:2.4.39-4":              assemble("", "sh /serve", busybox, files(0o644, "index.html", "hello", "serve", "echo httpd; exec httpd -f -h /")),
		general + "nonewprivs:1.3":              assemble("", setUID, busybox, files(0o4755, setUID[1:], string(must(os.ReadFile("/proc/self/exe"))))),
		"pause:3.9":                             assemble("", "sleep 2147483647", busybox),
		own + "test-image-predefined-group": assemble("1000", "sh", busybox, files(0o644,
			"etc/passwd", "root:x:0:0::/root:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\n",
			"etc/group", "root:x:0:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n")),
	}
	for kind, user := range map[string]string{"uid": "1002", "username": "www-data", "uid-group": "1003:1004", "username-group": "www-data:1004"} {
		all[own+"test-image-user-"+kind] = assemble(user, "sh", busybox)
	}
	for _, tags := range []string{"latest", "1", "2", "3", "tag:test", "tag:all", "tags:1 tags:2 tags:3"} {
		all[strings.ReplaceAll(" "+tags, " ", " "+own+"test-image-")] = assemble("", "sh", busybox, files(0o644, "name", tags))
	}
	return all
}

func assemble(user, command string, layers ...v1.Layer) v1.Image {
	config := v1.Config{User: user, Cmd: strings.Fields(command), Env: []string{"PATH=" + image.DefaultPath}}
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, layers...))
}

func layer(archive []byte) v1.Layer {
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }))
}

// packed returns the layer of a packed image, which is its archive's first blob.
func packed(items ...string) v1.Layer {
	var archive bytes.Buffer
	must(0, image.Pack(&archive, image.PackSpec{Name: "packed", Items: items}))
	for r := tar.NewReader(&archive); ; {
		if strings.HasPrefix(must(r.Next()).Name, "blobs/") {
			return layer(must(io.ReadAll(r)))
		}
	}
}

// files makes a layer of names, each followed by its content.
func files(mode int64, pairs ...string) v1.Layer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for ; len(pairs) > 0; pairs = pairs[2:] {
		must(0, w.WriteHeader(&tar.Header{Name: pairs[0], Mode: mode, Size: int64(len(pairs[1]))}))
		must(io.WriteString(w, pairs[1]))
	}
	must(0, w.Close())
	return layer(archive.Bytes())
}
