package nft

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// witness is an empty chain that only Watch makes. It tells the original table
// from one that another writer has since made anew.
const witness = "witness"

// Watch calls lost whenever someone has deleted the table, as a firewall does
// that reloads with `flush ruleset`. It returns when ctx ends.
func Watch(ctx context.Context, lost func()) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return fmt.Errorf("listen to nftables: %w", err)
	}
	defer func() { go conn.Close() }() // as slow as the table's socket
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	for err = placeWitness(); err == nil; {
		var messages []netlink.Message
		messages, err = conn.Receive()
		missed := errors.Is(err, unix.ENOBUFS)
		if missed {
			err = nil
		}
		if slices.ContainsFunc(messages, deletesTable) || missed && !witnessed() {
			err = placeWitness()
			lost()
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("listen to nftables: %w", err)
}

func deletesTable(m netlink.Message) bool {
	return m.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_DELTABLE && bytes.Contains(m.Data, []byte(tableName+"\x00"))
}

func placeWitness() error {
	return Write(func(table *Table) {
		table.Create()
		table.SetChain(Chain{Name: witness})
	})
}

func witnessed() bool {
	table, err := Open()
	if err != nil {
		return false
	}
	defer table.Close()
	chains, _ := table.Chains()
	return slices.Contains(chains, witness)
}
