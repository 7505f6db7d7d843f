package chaos

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seedCount  = flag.Uint64("seeds", 1, "how many seeds to run, each on a new cluster")
	faultCount = flag.Int("faults", 4, "how many faults each seed injects")
	shortest   = flag.Duration("shortest", 300*time.Millisecond, "the least time for which faults last")
	longest    = flag.Duration("longest", 6*time.Second, "the most")
)

// busy is the pace of clients that are out to find faults.
const busy = 50 * time.Millisecond

// A trial is a cluster at work, and under observation.
type trial struct {
	*cluster
	clients *crew
	history *history
}

func startTrial(t *testing.T, proa string, seed uint64, pace time.Duration) *trial {
	c := startCluster(t, proa)
	c.deploy(t, pace)
	clients := newCrew(t, seed)
	for i, server := range c.servers {
		clients.repeat(10*pace, contend(t, server, fmt.Sprint("contender-", i)))
	}
	return &trial{c, clients, startHistory(t, c, clients, 2*pace)}
}

// judge stops the clients, and runs every check but that for leaks.
func (tr *trial) judge(t *testing.T) record {
	must(t, eventually(tr.history.checkProgress))
	tr.clients.stop()
	began := time.Now()
	if err := tr.converge(t.Context()); err != nil {
		t.Error("the cluster did not converge: ", err)
	}
	took := time.Since(began)
	r := tr.history.finish(t, tr.cluster)
	t.Logf("converged in %.1f s; %d reads, %d writes, %d conflicts, %d without an answer; %d watches of %d events",
		took.Seconds(), r.count(read), r.count(written), r.count(refused), r.count(unknown), len(r.watches), len(r.watches[0]))
	must(t, errors.Join(r.checkLinearizable(), r.checkWatches(), tr.testimony(), tr.wire.checkSecrecy()))
	if t.Failed() {
		t.FailNow() // while there is something to look at
	}
	return r
}

func TestChaos(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			tr := startTrial(t, built("proa"), seed, busy)
			tr.clients.repeat(20*busy, tr.churn)
			n := &nemesis{cluster: tr.cluster}
			defer func() { must(t, n.release()) }()
			injected := map[string]int{}
			for _, f := range plan(seed, *faultCount, *shortest, *longest) {
				if err := n.inject(f); !errors.Is(err, errNoTarget) {
					must(t, err)
					injected[f.kind]++
					t.Log(time.Now().Format("15:04:05.000"), f)
				}
				if time.Sleep(f.hold); f.mends {
					t.Log(time.Now().Format("15:04:05.000"), "mend")
					must(t, n.mend())
				}
			}
			t.Log("injected", injected)
			tr.judge(t)
			must(t, errors.Join(tr.clear(t.Context()), tr.testimony()))
		})
	}
}
