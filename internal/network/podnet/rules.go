package podnet

import (
	"net/netip"

	"github.com/google/nftables"

	"cluster.local/proa/internal/network/nft"
)

var loopback = netip.MustParsePrefix("127.0.0.0/8")

// Repair writes the pod network's rules, whatever became of them.
func (n *Network) Repair() error {
	n.publishing.Lock()
	defer n.publishing.Unlock()
	return nft.Write(func(table *nft.Table) {
		table.Create()
		n.queueHostPorts(table)
		for _, chain := range nodeChains(n.cfg) {
			table.SetChain(chain)
		}
	})
}

func nodeChains(cfg Config) []nft.Chain {
	fromPod := nft.InLink(linkPrefix)
	sources := []nft.Rule{nft.All(fromPod, nft.To(loopback), nft.Drop())}
	var egress, hostPorts []nft.Rule
	for i, own := range cfg.PodCIDRs {
		sources = append(sources, nft.All(nft.From(own), nft.Forged(), nft.Drop()), nft.All(nft.From(own), nft.Accept()))
		egress = append(egress, nft.All(nft.From(own), nft.Not(nft.To(cfg.ClusterCIDRs[i])), nft.Masquerade()))
		if own.Addr().Is4() {
			egress = append(egress, nft.All(nft.From(loopback), nft.To(own), nft.SourceNAT(cfg.NodeIPs[i])))
		}
		hostPorts = append(hostPorts, hostPortRules(nft.FamilyOf(own.Addr()))...)
	}
	afterServices := nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest + 1)
	return []nft.Chain{
		{
			Name: "pod-sources", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
			Rules: append(sources, nft.All(fromPod, nft.Drop())),
		},
		{Name: "pod-egress", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource, Rules: egress},
		{Name: "host-ports-prerouting", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: afterServices, Rules: hostPorts},
		{Name: "host-ports-output", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: afterServices, Rules: hostPorts},
	}
}
