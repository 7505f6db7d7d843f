package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Rule is a run of matches and statements. Each function below returns a
// part of one, and its comment gives the same in the syntax of nft(8).
type Rule []expr.Any

// ctStatusDNAT is the kernel's IPS_DST_NAT.
const ctStatusDNAT = 1 << 5

// All joins parts into one rule, which stops at the first match that fails.
func All(parts ...Rule) Rule { return slices.Concat(parts...) }

// Not inverts the last comparison of a match.
func Not(match Rule) Rule {
	last := *match[len(match)-1].(*expr.Cmp)
	last.Op = expr.CmpOpEq + expr.CmpOpNeq - last.Op
	return append(slices.Clone(match[:len(match)-1]), &last)
}

func native(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func bigEndian(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func equals(load expr.Any, value []byte) Rule {
	return Rule{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func maskedEquals(load expr.Any, mask, value []byte) Rule {
	and := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
	return All(Rule{load}, equals(and, value))
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }

// Protocol is "meta l4proto NUMBER".
func Protocol(number uint8) Rule { return equals(meta(expr.MetaKeyL4PROTO), []byte{number}) }

// TCP is "meta l4proto tcp".
func TCP() Rule { return Protocol(unix.IPPROTO_TCP) }

// From is "ip saddr PREFIX". Even under Not, it matches only the prefix's family.
func From(prefix netip.Prefix) Rule { return addressIn(FamilyOf(prefix.Addr()).Source(1), prefix) }

// To is "ip daddr PREFIX".
func To(prefix netip.Prefix) Rule { return addressIn(FamilyOf(prefix.Addr()).Destination(1), prefix) }

func addressIn(load expr.Any, prefix netip.Prefix) Rule {
	mask := net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())
	return All(FamilyOf(prefix.Addr()).Match(), maskedEquals(load, mask, prefix.Masked().Addr().AsSlice()))
}

// ToPort is "th dport PORT".
func ToPort(port uint16) Rule {
	return equals(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, bigEndian(port))
}

// InLink is "iifname PREFIX*".
func InLink(prefix string) Rule { return equals(meta(expr.MetaKeyIIFNAME), []byte(prefix)) }

// OutLink is "oifname PREFIX*".
func OutLink(prefix string) Rule { return equals(meta(expr.MetaKeyOIFNAME), []byte(prefix)) }

// ToLocal is "fib daddr type local".
func ToLocal() Rule {
	return equals(&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, native(unix.RTN_LOCAL))
}

// Forged is "fib saddr . iif oif 0": the source does not live behind the link
// that the packet came by.
func Forged() Rule {
	return equals(&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, native(0))
}

// TurnsBack is "fib daddr . iif oif != 0": the packet will leave by the link
// that it came by.
func TurnsBack() Rule {
	return Not(equals(&expr.Fib{Register: 1, FlagDADDR: true, FlagIIF: true, ResultOIF: true}, native(0)))
}

// Mark is "meta mark & MASK == VALUE".
func Mark(value, mask uint32) Rule {
	return maskedEquals(meta(expr.MetaKeyMARK), native(mask), native(value))
}

// NewConn is "ct state new".
func NewConn() Rule { return ctHas(expr.CtKeySTATE, expr.CtStateBitNEW) }

// Established is "ct state established,related".
func Established() Rule {
	return ctHas(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
}

// Translated is "ct status dnat".
func Translated() Rule { return ctHas(expr.CtKeySTATUS, ctStatusDNAT) }

func ctHas(key expr.CtKey, bit uint32) Rule {
	return Not(maskedEquals(&expr.Ct{Key: key, Register: 1}, native(bit), native(0)))
}

// AddMark is "meta mark set meta mark | BITS".
func AddMark(bits uint32) Rule { return setMark(bits, bits) }

// ClearMark is "meta mark set meta mark & ~BITS".
func ClearMark(bits uint32) Rule { return setMark(0, bits) }

func setMark(value, bits uint32) Rule {
	return Rule{
		meta(expr.MetaKeyMARK),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: native(^bits), Xor: native(value)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
	}
}

// Accept is "accept".
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop is "drop".
func Drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Goto is "goto CHAIN".
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Reset is "meta l4proto tcp reject with tcp reset".
func Reset() Rule { return All(TCP(), Rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}) }

// Reject is "reject", which answers that the port is unreachable.
func Reject() Rule {
	return Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}
}

// Masquerade is "masquerade fully-random".
func Masquerade() Rule { return Rule{&expr.Masq{FullyRandom: true}} }

// SourceNAT is "snat to ADDRESS".
func SourceNAT(address netip.Addr) Rule {
	return Rule{
		&expr.Immediate{Register: 1, Data: address.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(FamilyOf(address)), RegAddrMin: 1},
	}
}

// Redirect is "redirect to :PORT".
func Redirect(port uint16) Rule {
	return Rule{&expr.Immediate{Register: 1, Data: bigEndian(port)}, &expr.Redir{RegisterProtoMin: 1}}
}

// ClampMSS is "tcp flags syn tcp option maxseg size set rt mtu".
func ClampMSS() Rule {
	const flagsOffset, syn, maxSegment = 13, 0x02, 2
	flags := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1}
	return All(TCP(), maskedEquals(flags, []byte{syn}, []byte{syn}), Rule{
		&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: maxSegment, Offset: 2, Len: 2},
	})
}

// Jump is "jump CHAIN".
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
