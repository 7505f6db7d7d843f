package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/runtime"
)

// podNetwork chains policy and the mesh after the pod network, as CNI would. The
// runtime starts no container before Attach returns, so none runs unguarded.
type podNetwork struct {
	links interface {
		Attach(context.Context, podnet.Pod, ...podnet.HostPort) ([]netip.Addr, error)
		Detach(ctx context.Context, id string) error
	}
	policies *policy.Enforcer // nil if they are left to external plugins
	mesh     *enroll.Node
	ready    []<-chan struct{}
}

func (n *podNetwork) meshMoved() error {
	if n.policies == nil {
		return nil
	}
	return n.policies.Refresh()
}

func (n *podNetwork) Attach(ctx context.Context, attachment runtime.Attachment) ([]netip.Addr, error) {
	pod := podnet.Pod{ID: attachment.ID, PodUID: attachment.PodUID, Namespace: attachment.Namespace, Name: attachment.Name, NetNS: attachment.NetNS}
	var ports []podnet.HostPort
	for _, port := range attachment.HostPorts {
		address, err := netip.ParseAddr(port.HostIp)
		if err != nil && port.HostIp != "" {
			return nil, fmt.Errorf("hostIP %q is not an address", port.HostIp)
		}
		if protocol := nft.ProtocolNumber(port.Protocol.String()); port.HostPort > 0 {
			ports = append(ports, podnet.HostPort{Address: address, Protocol: protocol, Host: uint16(port.HostPort), Pod: uint16(port.ContainerPort)})
		}
	}
	addresses, err := n.links.Attach(ctx, pod, ports...)
	if err == nil && n.policies != nil {
		err = n.policies.Sync()
	}
	if err != nil || attachment.ByHand || podspec.StaticUID(attachment.PodUID) { // the mesh knows only the API's pods
		return addresses, err
	}
	return addresses, n.mesh.Attach(ctx, pod, addresses[0])
}

func (n *podNetwork) Detach(ctx context.Context, id string) error {
	return errors.Join(n.mesh.Detach(ctx, id), n.links.Detach(ctx, id))
}
