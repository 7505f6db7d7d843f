// Package seccomp compiles system call profiles to the kernel's filter language.
//
// A filter covers this machine's own calling convention. Calls by any other
// (i386 or x32 on amd64), and calls newer than our table, fail with ENOSYS,
// which tells a C library to fall back on an older one.
package seccomp

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	profiles "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

const unknownCall = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)

type program = []unix.SockFilter

// Default returns the filter for Docker's default profile, which depends on the
// container's capabilities, named as in CAP_CHOWN.
func Default(capabilities []string) ([]byte, error) {
	profile, err := profiles.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: capabilities}}})
	if err != nil {
		return nil, err
	}
	filter, err := compile(profile)
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, filter)
}

// compile lays the numbers out in ascending runs that share a decision. The
// kernel caches decisions that ignore the arguments, so only length matters.
func compile(profile *specs.LinuxSeccomp) (program, error) {
	table, err := arch.GetInfo("")
	if err != nil {
		return nil, fmt.Errorf("seccomp: %w", err)
	}
	fallback, err := verdict(profile.DefaultAction, profile.DefaultErrnoRet)
	if err != nil {
		return nil, err
	}
	rules := map[int][]specs.LinuxSyscall{}
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			if number, ok := table.SyscallNames[name]; ok {
				rules[number] = append(rules[number], rule)
			}
		}
	}
	filter := program{load(archOffset), jump(unix.BPF_JEQ, uint32(table.ID), 1, 0), give(unknownCall), load(numberOffset)}
	var previous program
	for number := range slices.Max(slices.Collect(maps.Keys(table.SyscallNumbers))) + 1 {
		decision, err := decide(rules[number], fallback)
		if err != nil {
			return nil, fmt.Errorf("seccomp rule for %s: %w", table.SyscallNumbers[number], err)
		}
		if slices.Equal(decision, previous) {
			filter[len(filter)-len(decision)-1].K = uint32(number) // extend the run
			continue
		}
		// A conditional jump reaches only 255 instructions.
		if len(decision) > 255 {
			filter = append(filter, jump(unix.BPF_JGT, uint32(number), 0, 1), unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(decision))})
			previous = nil
		} else {
			filter = append(filter, jump(unix.BPF_JGT, uint32(number), len(decision), 0))
			previous = decision
		}
		filter = append(filter, decision...)
	}
	return append(filter, give(unknownCall)), nil
}

// decide returns code that gives the verdict of the first rule that matches.
func decide(rules []specs.LinuxSyscall, fallback uint32) (program, error) {
	var code program
	for _, rule := range rules {
		result, err := verdict(rule.Action, rule.ErrnoRet)
		if err != nil {
			return nil, err
		}
		block := program{give(result)}
		for _, arg := range slices.Backward(rule.Args) {
			test, err := compare(arg, len(block))
			if err != nil {
				return nil, err
			}
			block = append(test, block...)
		}
		if code = append(code, block...); len(rule.Args) == 0 {
			return code, nil
		}
	}
	return append(code, give(fallback)), nil
}

// compare returns code that goes on if a 64-bit argument passes, and otherwise
// skips the rest instructions that follow it.
func compare(arg specs.LinuxSeccompArg, rest int) (program, error) {
	low, high := load(argsOffset+8*uint32(arg.Index)), load(argsOffset+8*uint32(arg.Index)+4)
	lo, hi := uint32(arg.Value), uint32(arg.Value>>32)
	switch arg.Op {
	case specs.OpEqualTo:
		return program{high, jump(unix.BPF_JEQ, hi, 0, rest+2), low, jump(unix.BPF_JEQ, lo, 0, rest)}, nil
	case specs.OpLessThan:
		return program{high, jump(unix.BPF_JGT, hi, rest+3, 0), jump(unix.BPF_JEQ, hi, 0, 2), low, jump(unix.BPF_JGE, lo, rest, 0)}, nil
	case specs.OpMaskedEqual:
		return program{
			high, mask(hi), jump(unix.BPF_JEQ, uint32(arg.ValueTwo>>32), 0, rest+3),
			low, mask(lo), jump(unix.BPF_JEQ, uint32(arg.ValueTwo), 0, rest),
		}, nil
	}
	return nil, fmt.Errorf("the comparison %s is not supported", arg.Op)
}

func verdict(action specs.LinuxSeccompAction, errno *uint) (uint32, error) {
	switch {
	case action == specs.ActAllow:
		return unix.SECCOMP_RET_ALLOW, nil
	case action == specs.ActErrno && errno != nil:
		return unix.SECCOMP_RET_ERRNO | uint32(*errno), nil
	case action == specs.ActErrno:
		return unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), nil
	}
	return 0, fmt.Errorf("the action %s is not supported", action)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func mask(bits uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}
}

func jump(test uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
}

func give(verdict uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: verdict}
}
