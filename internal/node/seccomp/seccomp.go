// Package seccomp compiles system call profiles to the kernel's filter language.
//
// A filter covers this machine's own calling convention. Calls by any other
// (i386 or x32 on amd64), and calls newer than our table, fail with ENOSYS,
// which tells a C library to fall back on an older one.
package seccomp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/elastic/go-seccomp-bpf/arch"
	profiles "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/textfile"
)

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

const unknownCall = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)

type program = []unix.SockFilter

// A Profile is in the form that OCI runtimes take.
type Profile = specs.LinuxSeccomp

// Default returns Docker's default profile, which depends on the container's
// capabilities, named as in CAP_CHOWN.
func Default(capabilities []string) (*Profile, error) {
	return profiles.GetDefaultProfile(holding(capabilities))
}

// Feigning returns a profile under which a change of user, group or owner succeeds and does nothing.
func Feigning() *Profile {
	names := strings.Fields("chown fchown lchown fchownat setuid setgid setgroups setreuid setregid setresuid setresgid")
	return &Profile{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{{Names: names, Action: specs.ActErrno, ErrnoRet: new(uint)}}}
}

// Parse reads a profile in OCI's form or Docker's.
func Parse(text []byte, capabilities []string) (*Profile, error) {
	profile, err := profiles.LoadProfile(string(textfile.Clean(text)), holding(capabilities))
	if err == nil && (profile == nil || profile.DefaultAction == "") {
		err = errors.New("it has no defaultAction")
	}
	return profile, err
}

func holding(capabilities []string) *specs.Spec {
	return &specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: capabilities}}}
}

// Compile returns a profile's filter: struct sock_filter, repeated.
func Compile(profile *Profile) ([]byte, error) {
	filter, err := compile(profile)
	if err != nil {
		return nil, err
	} else if len(filter) > unix.BPF_MAXINSNS {
		return nil, fmt.Errorf("it needs %d instructions, and the kernel takes %d", len(filter), unix.BPF_MAXINSNS)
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
				rules[number] = append(rules[number], alternatives(rule)...)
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

// alternatives splits a rule that tests one argument twice: as runc has it, any of its tests then suffices.
func alternatives(rule specs.LinuxSyscall) (split []specs.LinuxSyscall) {
	tested := map[uint]bool{}
	for _, arg := range rule.Args {
		tested[arg.Index] = true
		one := rule
		one.Args = []specs.LinuxSeccompArg{arg}
		split = append(split, one)
	}
	if len(tested) == len(rule.Args) {
		return []specs.LinuxSyscall{rule}
	}
	return split
}

// decide returns code that gives the verdict of the first rule that matches.
// A rule that says what the default does is left out, so that it hides no other.
func decide(rules []specs.LinuxSyscall, fallback uint32) (program, error) {
	var code program
	for _, rule := range rules {
		result, err := verdict(rule.Action, rule.ErrnoRet)
		if err != nil {
			return nil, err
		} else if result == fallback {
			continue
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
	if arg.Index > 5 {
		return nil, fmt.Errorf("there is no argument %d", arg.Index)
	}
	low, high := load(argsOffset+8*uint32(arg.Index)), load(argsOffset+8*uint32(arg.Index)+4)
	lo, hi := uint32(arg.Value), uint32(arg.Value>>32)
	below := func(fails uint16) program {
		return program{high, jump(unix.BPF_JGT, hi, rest+3, 0), jump(unix.BPF_JEQ, hi, 0, 2), low, jump(fails, lo, rest, 0)}
	}
	above := func(passes uint16) program {
		return program{high, jump(unix.BPF_JGT, hi, 3, 0), jump(unix.BPF_JEQ, hi, 0, rest+2), low, jump(passes, lo, 0, rest)}
	}
	switch arg.Op {
	case specs.OpEqualTo:
		return program{high, jump(unix.BPF_JEQ, hi, 0, rest+2), low, jump(unix.BPF_JEQ, lo, 0, rest)}, nil
	case specs.OpNotEqual:
		return program{high, jump(unix.BPF_JEQ, hi, 0, 2), low, jump(unix.BPF_JEQ, lo, rest, 0)}, nil
	case specs.OpLessThan:
		return below(unix.BPF_JGE), nil
	case specs.OpLessEqual:
		return below(unix.BPF_JGT), nil
	case specs.OpGreaterThan:
		return above(unix.BPF_JGT), nil
	case specs.OpGreaterEqual:
		return above(unix.BPF_JGE), nil
	case specs.OpMaskedEqual:
		return program{
			high, mask(hi), jump(unix.BPF_JEQ, uint32(arg.ValueTwo>>32), 0, rest+3),
			low, mask(lo), jump(unix.BPF_JEQ, uint32(arg.ValueTwo), 0, rest),
		}, nil
	}
	return nil, fmt.Errorf("the comparison %s is not supported", arg.Op)
}

func verdict(action specs.LinuxSeccompAction, errno *uint) (uint32, error) {
	eperm := uint(unix.EPERM)
	data := uint32(*cmp.Or(errno, &eperm)) & unix.SECCOMP_RET_DATA
	switch action {
	case specs.ActAllow:
		return unix.SECCOMP_RET_ALLOW, nil
	case specs.ActLog:
		return unix.SECCOMP_RET_LOG, nil
	case specs.ActErrno:
		return unix.SECCOMP_RET_ERRNO | data, nil
	case specs.ActTrace:
		return unix.SECCOMP_RET_TRACE | data, nil
	case specs.ActTrap:
		return unix.SECCOMP_RET_TRAP, nil
	case specs.ActKill, specs.ActKillThread:
		return unix.SECCOMP_RET_KILL_THREAD, nil
	case specs.ActKillProcess:
		return unix.SECCOMP_RET_KILL_PROCESS, nil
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
