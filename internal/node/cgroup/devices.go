package cgroup

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Any matches every major or minor number.
const Any = -1

// DeviceRule allows access to some devices.
type DeviceRule struct {
	Block        bool
	Major, Minor int32
	Access       string // of r, w and m (mknod)
}

// String is the rule as v1 spells it.
func (r DeviceRule) String() string {
	kind := "c"
	if r.Block {
		kind = "b"
	}
	numbers := strconv.Itoa(int(r.Major)) + ":" + strconv.Itoa(int(r.Minor))
	return kind + " " + strings.ReplaceAll(numbers, "-1", "*") + " " + r.Access
}

// AllowOnly denies the group every device that no rule allows.
func (g Group) AllowOnly(rules []DeviceRule) error {
	if g.Ledger { // Its processes can make no device, and have only those that they were given.
		return nil
	} else if g.V2 {
		return attachDeviceFilter(g.Dirs[0].Path, deviceFilter(rules))
	}
	if err := write(g.dir("devices"), "devices.deny", "a"); err != nil {
		return err
	}
	lines := make([]string, len(rules))
	for i, rule := range rules {
		lines[i] = rule.String()
	}
	return write(g.dir("devices"), "devices.allow", lines...)
}

// instruction is struct bpf_insn, on a little-endian machine.
type instruction struct {
	code      uint8
	registers uint8 // the source in the high half, the destination in the low
	offset    int16
	constant  int32
}

// deviceFilter assembles an eBPF program that returns 1 if a rule matches.
// Its argument is three words: access<<16|type, major and minor.
func deviceFilter(rules []DeviceRule) []instruction {
	const (
		load      = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
		ifUnequal = unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K
		ifAnyBit  = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K

		argument, scratch = 1, 2 // registers
	)
	verdict := func(n int32) []instruction {
		return []instruction{{code: unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K, constant: n}, {code: unix.BPF_JMP | unix.BPF_EXIT}}
	}
	var program []instruction
	for _, rule := range rules {
		// Built backwards, so that each test knows how far it is to the next rule.
		block := verdict(1)
		skipIf := func(test uint8, word int16, constant int32) {
			block = append([]instruction{
				{code: load, registers: argument<<4 | scratch, offset: 4 * word},
				{code: test, registers: scratch, offset: int16(len(block)), constant: constant},
			}, block...)
		}
		skipIf(ifAnyBit, 0, ^rule.requestBits())
		if rule.Minor != Any {
			skipIf(ifUnequal, 2, rule.Minor)
		}
		if rule.Major != Any {
			skipIf(ifUnequal, 1, rule.Major)
		}
		program = append(program, block...)
	}
	return append(program, verdict(0)...)
}

// requestBits returns the bits that an allowed request may have in its first word.
func (r DeviceRule) requestBits() int32 {
	bits := int32(unix.BPF_DEVCG_DEV_CHAR)
	if r.Block {
		bits = unix.BPF_DEVCG_DEV_BLOCK
	}
	for letter, bit := range map[rune]int32{'m': unix.BPF_DEVCG_ACC_MKNOD, 'r': unix.BPF_DEVCG_ACC_READ, 'w': unix.BPF_DEVCG_ACC_WRITE} {
		if strings.ContainsRune(r.Access, letter) {
			bits |= bit << 16
		}
	}
	return bits
}

func attachDeviceFilter(path string, program []instruction) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	licence := []byte("Apache\x00")
	load := struct {
		kind, count           uint32
		instructions, licence unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), unsafe.Pointer(&program[0]), unsafe.Pointer(&licence[0])}
	fd, errno := uintptr(0), unix.EAGAIN
	for errno == unix.EAGAIN { // a signal interrupted the verifier
		fd, _, errno = unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&load)), unsafe.Sizeof(load))
	}
	runtime.KeepAlive(&load)
	if errno != 0 {
		return fmt.Errorf("load the device filter, which needs a kernel with CONFIG_CGROUP_BPF: %w", errno)
	}
	defer unix.Close(int(fd))
	attach := struct{ target, program, kind, flags uint32 }{uint32(dir.Fd()), uint32(fd), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_ATTACH, uintptr(unsafe.Pointer(&attach)), unsafe.Sizeof(attach)); errno != 0 {
		return fmt.Errorf("attach the device filter to %s: %w", path, errno)
	}
	return nil
}
