// Package nft writes proa's nftables table over netlink, and spells the few
// matches and statements that its rules are made of.
//
// A network namespace holds one such table. Its writers own chains and maps by
// name and leave the others alone. Changes are queued, and Commit applies them
// all or none.
package nft

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	tableName = "proa"
	// socketBuffer bounds one transaction, which the kernel takes in one write.
	socketBuffer = 64 << 20
	// elementsPerMessage keeps a list of elements within netlink's 16-bit length.
	elementsPerMessage = 400
)

// A Chain is a named list of rules. The kernel enters it by itself if it has a
// hook.
type Chain struct {
	Name     string
	Type     nftables.ChainType
	Hook     *nftables.ChainHook
	Priority *nftables.ChainPriority
	Rules    []Rule
}

// A Table is a connection to the table of one network namespace. It is not
// safe for concurrent use, and should be reopened after an error.
type Table struct {
	conn  *nftables.Conn
	table *nftables.Table
	err   error // first failure to queue a change
}

// Open connects to the table in the calling thread's network namespace.
func Open() (*Table, error) {
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(widen))
	if err != nil {
		return nil, fmt.Errorf("connect to nftables (the kernel needs CONFIG_NF_TABLES): %w", err)
	}
	return &Table{conn: conn, table: &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}}, nil
}

func widen(conn *netlink.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		// Where these are refused, the defaults still carry all but huge transactions.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer)
	})
}

// Close drops the connection in the background, because the kernel makes the
// closer of a netfilter socket wait for an RCU grace period.
func (t *Table) Close() {
	go func() { _ = t.conn.CloseLasting() }()
}

// Create makes the table if it is absent.
func (t *Table) Create() { t.conn.AddTable(t.table) }

// Delete removes the table with all that it holds, if it is there.
func (t *Table) Delete() {
	t.Create()
	t.conn.DelTable(t.table)
}

// SetChain makes the chain hold exactly its rules.
func (t *Table) SetChain(c Chain) {
	chain := t.conn.AddChain(&nftables.Chain{Table: t.table, Name: c.Name, Type: c.Type, Hooknum: c.Hook, Priority: c.Priority})
	t.conn.FlushChain(chain)
	for _, rule := range c.Rules {
		t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: chain, Exprs: rule})
	}
}

// DeleteChains removes chains that nothing else refers to.
func (t *Table) DeleteChains(names []string) {
	for _, name := range names {
		t.conn.FlushChain(&nftables.Chain{Table: t.table, Name: name})
	}
	for _, name := range names {
		t.conn.DelChain(&nftables.Chain{Table: t.table, Name: name})
	}
}

// Chains reads the names of the table's chains from the kernel.
func (t *Table) Chains() ([]string, error) {
	chains, err := t.conn.ListChainsOfTableFamily(t.table.Family)
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	var names []string
	for _, chain := range chains {
		if chain.Table.Name == tableName {
			names = append(names, chain.Name)
		}
	}
	return names, nil
}

// NeedMap makes the map exist.
func (t *Table) NeedMap(m nftables.Set) {
	m.Table, m.ID = t.table, 1 // rules find it by name; without an ID the library counts in an unguarded global
	t.note(t.conn.AddSet(&m, nil))
}

// ResetMap makes the map exist and be empty.
func (t *Table) ResetMap(m nftables.Set) {
	t.NeedMap(m)
	m.Table = t.table
	t.conn.FlushSet(&m)
}

// AddElements adds elements to a map.
func (t *Table) AddElements(m nftables.Set, elements []nftables.SetElement) {
	m.Table = t.table
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		t.note(t.conn.SetAddElements(&m, chunk))
	}
}

// DeleteElements removes the elements with the given keys from a map.
func (t *Table) DeleteElements(m nftables.Set, elements []nftables.SetElement) {
	m.Table = t.table
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		t.note(t.conn.SetDeleteElements(&m, chunk))
	}
}

// Write makes one transaction of what queue asks for, on a connection of its own.
func Write(queue func(*Table)) error {
	table, err := Open()
	if err != nil {
		return err
	}
	defer table.Close()
	queue(table)
	return table.Commit()
}

func (t *Table) note(err error) { t.err = errors.Join(t.err, err) }

// Commit applies the queued changes in one transaction. With none queued it
// does not reach the kernel.
func (t *Table) Commit() error {
	err := t.err
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("write nftables table %s: %w", tableName, err)
	}
	return nil
}
