package seccomp

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// evaluate runs a filter on a call. The interpreter loads words as big-endian.
func evaluate(t *testing.T, filter []byte, convention, number uint32, arg uint64) uint32 {
	t.Helper()
	raw := make([]bpf.RawInstruction, len(filter)/unix.SizeofSockFilter)
	if _, err := binary.Decode(filter, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	instructions, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := binary.Append(nil, binary.BigEndian, [16]uint32{number, convention, 0, 0, uint32(arg), uint32(arg >> 32)})
	result, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(result)
}

func TestDefaultProfile(t *testing.T) {
	const allow, deny = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	table, _ := arch.GetInfo("")
	native := uint32(table.ID)
	plain, admin := must(Compile(must(Default(nil)))), must(Compile(must(Default([]string{"CAP_SYS_ADMIN"}))))
	for _, test := range []struct {
		name               string
		filter             []byte
		convention, number uint32
		arg                uint64
		want               uint32
	}{
		{"read", plain, native, unix.SYS_READ, 0, allow},
		{"openat2", plain, native, unix.SYS_OPENAT2, 0, allow},
		{"keyctl", plain, native, unix.SYS_KEYCTL, 0, deny},
		{"mount", plain, native, unix.SYS_MOUNT, 0, deny},
		{"mount with the capability", admin, native, unix.SYS_MOUNT, 0, allow},
		{"a thread", plain, native, unix.SYS_CLONE, unix.CLONE_VM | unix.CLONE_THREAD, allow},
		{"a user namespace", plain, native, unix.SYS_CLONE, unix.CLONE_NEWUSER, deny},
		{"clone3", plain, native, unix.SYS_CLONE3, 0, unknownCall},
		{"an IP socket", plain, native, unix.SYS_SOCKET, unix.AF_INET, allow},
		{"a vsock", plain, native, unix.SYS_SOCKET, unix.AF_VSOCK, deny},
		{"a vsock behind high bits", plain, native, unix.SYS_SOCKET, 1<<32 | unix.AF_VSOCK, deny},
		{"a known personality", plain, native, unix.SYS_PERSONALITY, 8, allow},
		{"another personality", plain, native, unix.SYS_PERSONALITY, 9, deny},
		{"a future call", plain, native, 900, 0, unknownCall},
		{"x32", plain, native, 1<<30 | unix.SYS_READ, 0, unknownCall},
		{"i386", plain, unix.AUDIT_ARCH_I386, unix.SYS_READ, 0, unknownCall},
	} {
		if got := evaluate(t, test.filter, test.convention, test.number, test.arg); got != test.want {
			t.Errorf("%s: got %#x, want %#x", test.name, got, test.want)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestComparisonsTakeAll64Bits(t *testing.T) {
	table, _ := arch.GetInfo("")
	values := []uint64{0, 4, 5, 6, 1 << 32, 1<<32 | 5, 1<<32 | 6, 2 << 32, 1<<64 - 1}
	for op, holds := range map[string]func(a, b uint64) bool{
		"EQ": func(a, b uint64) bool { return a == b }, "NE": func(a, b uint64) bool { return a != b },
		"LT": func(a, b uint64) bool { return a < b }, "LE": func(a, b uint64) bool { return a <= b },
		"GT": func(a, b uint64) bool { return a > b }, "GE": func(a, b uint64) bool { return a >= b },
	} {
		for _, bound := range values {
			filter := must(Compile(must(Parse(fmt.Appendf(nil, "\ufeff{\r\n"+`"defaultAction": "SCMP_ACT_LOG", "syscalls": [
				{"names": ["read"], "action": "SCMP_ACT_LOG"},
				{"names": ["read", "absent"], "action": "SCMP_ACT_KILL_PROCESS", "args": [{"op": "SCMP_CMP_%s", "value": %d}]}]}`, op, bound), nil))))
			for _, arg := range values {
				if killed := evaluate(t, filter, uint32(table.ID), unix.SYS_READ, arg) != unix.SECCOMP_RET_LOG; killed != holds(arg, bound) {
					t.Errorf("%#x %s %#x: got %v", arg, op, bound, killed)
				}
			}
		}
	}
}

func TestProfilesThatCannotBeEnforced(t *testing.T) {
	const rule = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["read"], %s}]}`
	for message, text := range map[string]string{
		"no defaultAction": "{}", "unexpected end": "", "SCMP_ACT_NOTIFY is not supported": fmt.Sprintf(rule, `"action": "SCMP_ACT_NOTIFY"`),
		"no argument 6": fmt.Sprintf(rule, `"action": "SCMP_ACT_TRAP", "args": [{"index": 6, "op": "SCMP_CMP_EQ"}]`),
	} {
		profile, err := Parse([]byte(text), nil)
		if err == nil {
			_, err = Compile(profile)
		}
		if err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %q", err, message)
		}
	}
}
