package chaos

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
)

// The kinds of fault.
const (
	kill       = "kill"
	pause      = "pause"
	reboot     = "reboot"
	partition  = "partition"
	delay      = "delay"
	drop       = "drop"
	fill       = "fill"
	everything = "restart-all"
)

// kinds has each as often as it should come.
var kinds = []string{kill, kill, kill, kill, pause, pause, pause, reboot, partition, partition, partition, delay, drop, fill, everything}

type fault struct {
	kind string
	node node
	role string // of the process to kill or pause
	// The damage is to what node and its allies send to others, and unless oneWay to what they get from them.
	allies, others []node
	oneWay         bool
	damage         damage
	// hold is the time until the next fault. After one that mends, all are undone first.
	hold  time.Duration
	mends bool
}

func (f fault) String() string {
	switch f.kind {
	case kill, pause:
		return fmt.Sprintf("%s %s/%s", f.kind, f.node, f.role)
	case partition, delay, drop:
		return fmt.Sprintf("%s %v from %v (one way %t, loss %.2f, delay %s)", f.kind, append([]node{f.node}, f.allies...), f.others, f.oneWay, f.damage.loss, f.damage.delay)
	case everything:
		return f.kind
	}
	return f.kind + " " + f.node.String()
}

func (f fault) paths() (paths []path) {
	for _, from := range append([]node{f.node}, f.allies...) {
		for _, to := range f.others {
			if paths = append(paths, path{from, to}); !f.oneWay {
				paths = append(paths, path{to, from})
			}
		}
	}
	return paths
}

// plan returns a seed's faults, of which up to three overlap.
func plan(seed uint64, count int, shortest, longest time.Duration) (faults []fault) {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(most-least)+1))).Round(time.Millisecond)
	}
	for overlapping := 1; len(faults) < count; overlapping++ {
		nodes := slices.Clone(allNodes)
		random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		f := fault{kind: kinds[random.IntN(len(kinds))], node: nodes[0], others: nodes[1:], hold: between(0, time.Second)}
		switch f.kind {
		case kill, pause:
			main := f.node.role()
			f.role = []string{main, main, main, main, "keeper", "keeper", "proxy", "proxy", "container", "relay"}[random.IntN(10)]
		case partition:
			f.damage.loss = 1
			switch random.IntN(5) {
			case 0:
				f.allies, f.others = nodes[1:2], nodes[2:]
			case 1:
				f.others = nodes[1:3] // The rest still see both sides.
			case 2:
				f.oneWay = true
			}
		case delay:
			f.damage.delay = between(20*time.Millisecond, 800*time.Millisecond)
		case drop:
			f.damage.loss = 0.05 + 0.45*random.Float64()
		}
		if overlapping == 3 || random.IntN(3) == 0 || len(faults) == count-1 {
			f.mends, f.hold, overlapping = true, between(shortest, longest), 0
		}
		faults = append(faults, f)
	}
	return faults
}

func TestASeedFixesItsFaults(t *testing.T) {
	of := func(seed uint64) []fault { return plan(seed, 200, 0, time.Second) }
	if first := of(1); !reflect.DeepEqual(first, of(1)) || reflect.DeepEqual(first, of(2)) {
		t.Error("the faults must follow from the seed, and from nothing else")
	}
	for _, kind := range kinds {
		if !slices.ContainsFunc(of(1), func(f fault) bool { return f.kind == kind }) {
			t.Errorf("200 faults have no %s", kind)
		}
	}
}
