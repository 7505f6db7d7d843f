package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/node/crisocket"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/runtime"
)

// RuntimeOptions are the choices for the built-in runtime and its images.
type RuntimeOptions struct {
	LogMaxSize  resource.QuantityValue
	LogMaxFiles int
	PodMaxPIDs  int64
	OCIRuntimes []string // NAME=PATH
	Registries  string
}

func (o *RuntimeOptions) flags(flags *pflag.FlagSet) {
	o.LogMaxSize.Quantity = resource.MustParse("10Mi")
	flags.Var(&o.LogMaxSize, "container-log-max-size", "the size at which a container's log is rotated")
	flags.IntVar(&o.LogMaxFiles, "container-log-max-files", 5, "how many log files a container may have")
	flags.Int64Var(&o.PodMaxPIDs, "pod-max-pids", -1, "how many processes and threads a pod may have; -1 for any number")
	flags.StringArrayVar(&o.OCIRuntimes, "oci-runtime", nil, "NAME=PATH of an OCI runtime that a RuntimeClass may name, besides any crun, runc and runsc on PATH")
	flags.StringVar(&o.Registries, "registries", "", "a file of mirrors, CAs and credentials for images (default "+image.DefaultRegistries+", if it exists)")
}

// handlers returns the programs of the OCI runtimes, by name.
func (o *RuntimeOptions) handlers() (map[string]string, error) {
	programs := map[string]string{}
	for _, name := range []string{"crun", "runc", "runsc"} {
		if path, err := exec.LookPath(name); err == nil {
			programs[name] = path
		}
	}
	for _, pair := range o.OCIRuntimes {
		name, path, _ := strings.Cut(pair, "=")
		if name == runtime.BuiltIn || len(validation.IsDNS1123Label(name)) > 0 || !filepath.IsAbs(path) {
			return nil, fmt.Errorf("--oci-runtime %s: give NAME=PATH, with a DNS label other than %s and an absolute path", pair, runtime.BuiltIn)
		}
		if _, err := exec.LookPath(path); err != nil {
			return nil, fmt.Errorf("--oci-runtime %s: %w", pair, err)
		}
		programs[name] = path
	}
	return programs, nil
}

func (o *RuntimeOptions) check() error {
	if o.LogMaxSize.Sign() <= 0 || o.LogMaxFiles < 2 {
		return errors.New("--container-log-max-size must be above zero, and --container-log-max-files at least 2")
	}
	_, err := image.ReadRegistries(o.Registries)
	return err
}

func (w wiring) wireRuntime(network runtime.Network) (*runtime.Runtime, *image.Store, error) {
	options := w.Runtime
	handlers, err := options.handlers()
	if err := errors.Join(err, options.check()); err != nil {
		return nil, nil, err
	}
	var dial func(context.Context, string, string) (net.Conn, error)
	if w.Relay != "" {
		dial = relay.Dialer(w.Relay)
	}
	images, err := image.Open(w.DataDir+"/images", dial)
	if err != nil {
		return nil, nil, err
	}
	images.RegistriesFile = options.Registries
	containers := runtime.New(runtime.Config{
		StateDir: w.DataDir + "/runtime", RunDir: RunDir, LogDir: LogDir, CgroupName: w.Cgroup, Images: images, Network: network,
		Rotation: keeper.Rotation{MaxSize: options.LogMaxSize.Value(), MaxFiles: options.LogMaxFiles}, PodMaxPIDs: options.PodMaxPIDs, OCIRuntimes: handlers,
	}, w.LogFor("runtime"))
	w.Add("runtime", containers.Run)
	w.Add("CRI socket", func(ctx context.Context) error { return crisocket.Serve(ctx, RunDir+"/cri.sock", containers) })
	return containers, images, nil
}
