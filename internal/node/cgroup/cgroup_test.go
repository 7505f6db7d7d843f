package cgroup

import (
	"fmt"
	"strings"
	"testing"
)

func TestBaseV1(t *testing.T) {
	const membership = "4:memory:/docker/a/b\n3:cpu,cpuacct:/slice\n2:pids:/\n1:devices:/x:y\n0::/\n"
	const mounts = `1 0 0:1 /other /mnt/m rw - cgroup cgroup rw,memory
2 0 0:1 /docker/a /c/memory rw shared:1 - cgroup cgroup rw,memory
3 0 0:2 / /c/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
4 0 0:3 / /c/pids rw - cgroup cgroup rw,pids
5 0 0:4 / /c/devices rw - cgroup cgroup rw,devices
`
	g, err := baseV1(membership, mounts)
	want := "[{/c/pids [pids]} {/c/memory/b [memory]} {/c/cpu,cpuacct/slice [cpu cpuacct]} {/c/devices/x:y [devices]}]"
	if got := fmt.Sprint(g.Dirs); got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := baseV1(membership, strings.ReplaceAll(mounts, "rw,pids", "rw")); err == nil || !strings.Contains(err.Error(), "pids") {
		t.Errorf("without pids: %v", err)
	}
}

func TestLimitsOnV2(t *testing.T) {
	for _, test := range []struct {
		limits Limits
		want   string
	}{
		{Limits{}, "[]"},
		{Limits{CPUShares: 2}, "[{cpu.weight 1 false}]"},
		{Limits{CPUShares: 1024, CPUQuota: 5000}, "[{cpu.weight 100 false} {cpu.max 5000 100000 false}]"},
		{Limits{CPUShares: 262144, CPUQuota: None}, "[{cpu.weight 10000 false} {cpu.max max 100000 false}]"},
		{Limits{Memory: None}, "[{memory.max max false} {memory.swap.max max true}]"},
		{Limits{HugePages: map[string]uint64{"2MB": 4}}, "[{hugetlb.2MB.max 4 false} {hugetlb.2MB.rsvd.max 4 true}]"},
		{Limits{Memory: 10}, "[{memory.max 10 false} {memory.swap.max 0 true}]"},
		{Limits{Memory: 10, MemoryAndSwap: 15}, "[{memory.max 10 false} {memory.swap.max 5 true}]"},
		{Limits{Memory: 10, MemoryAndSwap: None}, "[{memory.max 10 false} {memory.swap.max max true}]"},
	} {
		if got := fmt.Sprint(test.limits.v2()); got != test.want {
			t.Errorf("%+v: got %s, want %s", test.limits, got, test.want)
		}
	}
}
