package meshnode

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/podnet"
)

// probeSource is what the node's own connections to meshed pods seem to come
// from, as in Istio. The node's real address will not do: kube-proxy gives it
// to forwarded connections too, which would then pass every policy.
var probeSource = netip.AddrFrom4([4]byte{169, 254, 7, 127})

// probes keeps the node's table, which gives them that source.
type probes struct {
	captured func() []podnet.Pod

	mu        sync.Mutex
	addresses map[podnet.Pod][]nftables.SetElement
}

// write makes the whole table what it should be.
func (p *probes) write() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	current := map[podnet.Pod][]nftables.SetElement{}
	var elements []nftables.SetElement
	for _, pod := range p.captured() {
		if current[pod] = p.addresses[pod]; current[pod] == nil {
			found, err := addressesIn(pod.NetNS)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			current[pod] = found
		}
		elements = append(elements, current[pod]...)
	}
	p.addresses = current
	set := nftables.Set{Name: "mesh-pods", KeyType: nftables.TypeIPAddr}
	// "meta skuid != -1" holds for every user, and fails for a packet that no socket of the node sent.
	ownSocket := nft.Rule{&expr.Meta{Key: expr.MetaKeySKUID, Register: 1}, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0xff, 0xff, 0xff, 0xff}}}
	listed := nft.Rule{nft.V4.Destination(1), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}
	return nft.Write(func(table *nft.Table) {
		table.Create()
		table.ResetMap(set)
		table.AddElements(set, elements)
		table.SetChain(nft.Chain{
			Name: "mesh-probes", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: new(*nftables.ChainPriorityNATSource - 10),
			Rules: []nft.Rule{nft.All(nft.V4.Match(), nft.TCP(), listed, ownSocket, nft.SourceNAT(probeSource))},
		})
	})
}

func addressesIn(namespace string) (found []nftables.SetElement, err error) {
	err = netns.Do(namespace, func() error {
		all, err := net.InterfaceAddrs()
		for _, a := range all {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
				found = append(found, nftables.SetElement{Key: prefix.Addr().AsSlice()})
			}
		}
		return err
	})
	return found, err
}
