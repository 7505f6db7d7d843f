package node

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/cni"
	"cluster.local/proa/internal/node/criclient"
	"cluster.local/proa/internal/node/gate"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/nodedisk"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/node/streams"
	"cluster.local/proa/internal/version"
)

const endpointsPort = 10250

// PodOptions are the choices for the agent, and for runtimes other than the built-in one.
type PodOptions struct {
	agent    agent.Options
	endpoint string
	routes   map[string]string // sockets, by handler
}

func (o *PodOptions) flags(flags *pflag.FlagSet) {
	o.agent.Flags(flags)
	flags.StringVar(&o.endpoint, "container-runtime-endpoint", "", "run pods on the CRI runtime at this `SOCKET`, not on the built-in one")
	flags.StringToStringVar(&o.routes, "cri-runtime", nil, "run the pods of a RuntimeClass handler on a CRI runtime, as `HANDLER=SOCKET`")
}

func (w wiring) wirePods(containers *runtime.Runtime, images *image.Store, network *podNetwork) (Node, error) {
	local := w.Relay != ""
	options, err := w.Pods.agent.WithDefaults(local, w.DataDir)
	if err == nil && filepath.Dir(options.StaticPodDir) == w.DataDir { // so that users find it
		err = os.MkdirAll(options.StaticPodDir, 0o755)
	}
	if err != nil {
		return Node{}, err
	}
	cfg := agent.Config{
		Options: options, NodeName: w.Name, NodeIPs: w.IPs, Port: endpointsPort, PodCIDRs: w.PodCIDRs,
		ClusterDNS: DNSAddresses(w.ServiceCIDRs)[:1], ClusterDomain: Domain, ResolvConf: w.ResolvConf,
		RootDir: "/var/lib/kubelet", RunDir: RunDir + "/volumes", LogDir: "/var/log", Version: version.Kubernetes,
		Runtime: containers, ImportedSatisfiesAlways: local, ImageChanges: images.Changes, Network: network.ready, CompletePod: completePod,
		Disk: nodedisk.Folder(filepath.Join(w.DataDir, "volumes")), NetworkAnnotations: network.mesh.Annotations, BesideStore: w.Lone,
	}
	if err := w.wireExternalRuntimes(&cfg, network); err != nil {
		return Node{}, err
	}
	pods := agent.New(cfg, w.Client, w.Informers, w.LogFor("agent"))
	w.Add("agent", pods.Run)
	w.Await(pods.Ready())

	endpoints := http.NewServeMux()
	streams.Register(endpoints, pods)
	pods.Stats().Register(endpoints)
	cfg.Disk.Register(endpoints)
	endpoints.Handle("GET /metrics/mesh", w.meshMetrics())
	listener, err := net.Listen("tcp", fmt.Sprint(":", endpointsPort))
	if err != nil {
		return Node{}, err
	}
	w.Add("endpoints", (&gate.Gate{
		NodeName: w.Name, Endpoints: endpoints, Listener: listener, Certificate: w.Certificate.ForServer, ClientCAs: w.CAs, Client: w.Client, Log: w.LogFor("endpoints"),
	}).Run)
	return Node{Endpoints: endpoints}, nil
}

func (w wiring) wireExternalRuntimes(cfg *agent.Config, network runtime.Network) (err error) {
	o := w.Pods
	if o.endpoint == "" && len(o.routes) == 0 {
		return nil
	}
	if w.Network.ExternalCNI || len(w.Network.CNIBinDirs) == 0 {
		return errors.New("a CRI runtime takes its network from proa, which needs --cni=builtin and a --cni-bin-dir")
	}
	logs := criclient.Logs{MaxSize: w.Runtime.LogMaxSize.Value(), MaxFiles: w.Runtime.LogMaxFiles}
	clients := map[string]agent.Runtime{}
	connect := func(socket string) (client agent.Runtime, err error) {
		if clients[socket] == nil {
			clients[socket], err = criclient.New(socket, logs, w.LogFor("cri"))
		}
		return clients[socket], err
	}
	if o.endpoint != "" {
		if cfg.Runtime, err = connect(o.endpoint); err != nil {
			return fmt.Errorf("--container-runtime-endpoint: %w", err)
		}
	}
	cfg.Routes = map[string]agent.Runtime{}
	for handler, socket := range o.routes {
		if cfg.Routes[handler], err = connect(socket); err != nil {
			return fmt.Errorf("--cri-runtime %s: %w", handler, err)
		}
	}
	confDir, binDir := w.Network.CNIConfDir, w.Network.CNIBinDirs[0]
	if w.Relay != "" { // those are the host's
		confDir, binDir = w.DataDir+"/cni/net.d", w.DataDir+"/cni/bin"
	}
	w.Add("cni", (&cni.Server{Socket: RunDir + "/cni.sock", ConfDir: confDir, BinDir: binDir, Network: network}).Run)
	return nil
}

// completePod does for a static pod what the API does for any other.
func completePod(pod *corev1.Pod) error {
	podspec.DefaultPod(&pod.Spec)
	podspec.AdoptAppArmorAnnotations(pod)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: podspec.QOSClass(&pod.Spec)}
	return check.Run(func(f check.Field) {
		f.Add(validation.ValidateObjectMeta(&pod.ObjectMeta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata"))...)
		podspec.Validate(f.At("spec"), &pod.Spec)
		podspec.ValidateAnnotations(f.At("metadata", "annotations"), pod.Annotations, &pod.Spec)
	}).ToAggregate()
}
