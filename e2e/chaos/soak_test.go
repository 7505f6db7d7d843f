package chaos

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak keeps a cluster at work")

const soakSamples = 60

// A gauge is one thing that could grow: a unit, and whose it is.
type gauge struct{ unit, of string }

// slack is the growth that is allowed beside a tenth. For most it is what a few more pods take.
var slack = map[string]float64{
	"memory MiB": 4, "descriptors": 12, "goroutines": 40, "disk MiB": 4,
	"WAL MiB":  48,  // etcd keeps five files of 8 MiB, and has the next one ready.
	"logs MiB": 128, // The proxy logs each connection, in two files of 64 MiB.
}

// The first third of the time fills caches and the store's history. The last must be level with the second.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("`make soak` runs this")
	}
	const pace = 5 * busy
	tr := startTrial(t, built("proa"), 1, pace)
	tr.clients.repeat(20*pace, tr.churn)
	series, tick := map[gauge][]float64{}, time.Tick(*soakFor/soakSamples)
	for range soakSamples {
		<-tick
		sample, err := tr.measure(t.Context())
		must(t, err)
		for g, value := range sample {
			series[g] = append(series[g], value)
		}
	}
	for _, g := range slices.SortedFunc(maps.Keys(series), func(a, b gauge) int { return strings.Compare(a.unit+a.of, b.unit+b.of) }) {
		t.Logf("%-12s %-13s by sixths %.1f", g.unit, g.of, medians(series[g], 6))
		if err := checkFlat(g, series[g]); err != nil {
			t.Error(err)
		}
	}
	pods, _ := os.ReadDir(tr.witness("held"))
	t.Log(len(slices.DeleteFunc(pods, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), "pod-") })), "pods ran")
	tr.judge(t)
	must(t, tr.clear(t.Context()))
}

func medians(values []float64, parts int) (found []float64) {
	for part := range slices.Chunk(values, len(values)/parts) {
		found = append(found, slices.Sorted(slices.Values(part))[len(part)/2])
	}
	return found
}

func checkFlat(g gauge, values []float64) error {
	if thirds := medians(values, 3); thirds[2] > 1.1*thirds[1]+slack[g.unit] {
		return fmt.Errorf("%s of %s grows: %.1f", g.unit, g.of, thirds)
	}
	return nil
}

func (c *cluster) measure(ctx context.Context) (map[gauge]float64, error) {
	sample := map[gauge]float64{}
	for _, n := range allNodes {
		for _, role := range []string{n.role(), "keeper", "proxy"} {
			process, name := fmt.Sprint("/proc/", c.pid(n, role)), n.String()+"/"+role
			status, statusErr := os.ReadFile(process + "/status")
			descriptors, descriptorsErr := os.ReadDir(process + "/fd")
			if err := errors.Join(statusErr, descriptorsErr); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			sample[gauge{"memory MiB", name}], sample[gauge{"descriptors", name}] = number(status, "RssAnon:")/1024, float64(len(descriptors))
		}
		used, err := diskUsed(c.disk(n))
		if err != nil {
			return nil, err
		}
		logs, wal := sizeIn(filepath.Join(c.disk(n), "log/proa")), sizeIn(filepath.Join(c.disk(n), "lib/proa/etcd/member/wal"))
		for unit, size := range map[string]int64{"disk MiB": used - logs - wal, "logs MiB": logs, "WAL MiB": wal} {
			sample[gauge{unit, n.String()}] = float64(size) / (1 << 20)
		}
	}
	for i, server := range c.servers {
		profile, err := server.CoreV1().RESTClient().Get().AbsPath("/debug/pprof/goroutine").Param("debug", "1").DoRaw(ctx)
		if err != nil {
			return nil, err
		}
		sample[gauge{"goroutines", node(i+1).String() + "/server"}] = number(profile, "goroutine profile: total")
	}
	return sample, nil
}

func sizeIn(dir string) (size int64) {
	entries, _ := os.ReadDir(dir) // An agent has no store.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// number returns the one that follows a label.
func number(text []byte, label string) (value float64) {
	_, rest, _ := bytes.Cut(text, []byte(label))
	if _, err := fmt.Fscan(bufio.NewReader(bytes.NewReader(rest)), &value); err != nil {
		panic(label + " " + err.Error())
	}
	return value
}
