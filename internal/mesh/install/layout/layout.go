// Package layout holds what the mesh's manifest and the programs in its pods
// agree on. The objects' names are Istio's.
package layout

// Objects of the root namespace. Each workload has an account of its name.
const (
	ControlPlane = "istiod"
	Agent        = "istio-cni-node"
	Proxy        = "ztunnel"

	// RootConfigMap has the control plane's root under RootKey.
	RootConfigMap = "istio-ca-root-cert"
	RootKey       = "root-cert.pem"
	Lease         = "istio-leader"
)

// The webhooks' configurations, and where the control plane serves them.
const (
	Injector     = "istio-sidecar-injector"
	InjectPath   = "/inject"
	Validator    = "istio-validator-istio-system"
	ValidatePath = "/validate"
	WebhookPort  = 15017
)

// PartLabel is on every object that uninstalling removes. Its value says who made it.
const (
	PartLabel      = "proa/mesh"
	ByManifest     = "manifest"
	ByControlPlane = "control-plane"
)

// RunDir holds a node's sockets, at the same path on the node and in pods.
const RunDir = "/var/run/istio-cni"

// Where the agent finds the node's other folders.
const (
	BinDir   = "/host/opt/cni/bin"
	ConfDir  = "/host/etc/cni/net.d"
	Proc     = "/host/proc"
	NetNSDir = "/host/var/run/netns"
)

// The agent's metrics and readiness, on the node's network.
const (
	AgentPort      = 15014
	AgentReadyPath = "/readyz"
)
