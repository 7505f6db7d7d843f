package capture

import (
	"errors"
	"slices"

	"github.com/google/nftables"
	mdnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/network/nft"
)

// Intact reports whether the kernel has all that Prepare and Redirect gave it.
func Intact(namespace string, want Rules) (intact bool, err error) {
	err = inPod(namespace, "read capture", func() error {
		have, chainsErr := ruleCounts()
		rules, rulesErr := netlink.RuleListFiltered(unix.AF_INET, deliveryRule(), netlink.RT_FILTER_TABLE)
		routes, routesErr := netlink.RouteListFiltered(unix.AF_INET, deliveryRoute(), netlink.RT_FILTER_TABLE)
		intact = len(rules) > 0 && len(routes) > 0 &&
			!slices.ContainsFunc(want.chains(), func(c nft.Chain) bool { return have[c.Name] != len(c.Rules) })
		return errors.Join(chainsErr, rulesErr, routesErr)
	})
	return intact, err
}

func ruleCounts() (map[string]int, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	defer func() { go func() { _ = conn.CloseLasting() }() }() // the kernel makes the closer wait
	all, err := conn.ListChainsOfTableFamily(nftables.TableFamilyINet)
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, chain := range all {
		if rules, err := conn.GetRules(chain.Table, chain); err == nil { // otherwise it is gone, or another's
			counts[chain.Name] = len(rules)
		}
	}
	return counts, nil
}

// Watch calls suspect whenever a pod loses a table, a chain or a rule, until
// stop is called. Until then it keeps the namespace alive.
func Watch(namespace string, suspect func()) (stop func(), err error) {
	var conn *mdnetlink.Conn
	err = inPod(namespace, "watch capture", func() (err error) {
		conn, err = mdnetlink.Dial(unix.NETLINK_NETFILTER, &mdnetlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
		return err
	})
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			messages, err := conn.Receive()
			if errors.Is(err, unix.ENOBUFS) || slices.ContainsFunc(messages, deletes) {
				suspect()
			} else if err != nil {
				return
			}
		}
	}()
	return func() { go conn.Close() }, nil
}

func deletes(m mdnetlink.Message) bool {
	kind := m.Header.Type & 0xff
	return kind == unix.NFT_MSG_DELTABLE || kind == unix.NFT_MSG_DELCHAIN || kind == unix.NFT_MSG_DELRULE
}
