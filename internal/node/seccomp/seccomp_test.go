package seccomp

import (
	"encoding/binary"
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
	plain, err := Default(nil)
	if err != nil {
		t.Fatal(err)
	}
	admin, _ := Default([]string{"CAP_SYS_ADMIN"})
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
