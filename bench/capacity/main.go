// Command capacity fills one server, keeps it changing, and restarts it.
//
//	capacity BIN [NODES...]    BIN is the folder with proa. See `make bench-capacity`.
//
// For each simulated node there are 30 pods, 5 Services with a Deployment each, and
// a watcher of the node's pods. The sizes are 100 and 1,000 nodes unless others are
// given. It needs root and a network namespace of its own, and exits with 1 if the
// last size misses a target.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

const (
	targetMiB     = 2048
	targetP99     = 100 * time.Millisecond
	targetRestart = 10 * time.Second
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: capacity BIN [NODES...]")
	}
	sizes := os.Args[2:]
	if len(sizes) == 0 {
		sizes = []string{"100", "1000"}
	}
	var last figures
	for _, size := range sizes {
		nodes, err := strconv.Atoi(size)
		if err == nil {
			last, err = run(os.Args[1]+"/proa", nodes)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	if last.peakMiB > targetMiB || last.p99 > targetP99 || last.restart > targetRestart {
		log.Fatalf("a target is MISSED: they are %d MiB, a p99 of %s and a restart in %s", targetMiB, targetP99, targetRestart)
	}
}

type figures struct {
	peakMiB      float64
	p99, restart time.Duration
}

func run(proa string, nodes int) (got figures, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	s, err := newServer(proa, nodes)
	if err != nil {
		return got, err
	}
	defer func() { err = errors.Join(err, s.remove()) }()
	if err := s.up(ctx); err != nil {
		return got, err
	}
	c := cluster{s.client(), nodes}
	fmt.Printf("%d nodes, %d pods, %d Services, %d watchers\n", nodes, c.pods(), c.services(), nodes)
	filled, err := timed(func() error { return c.fill(ctx) })
	if err != nil {
		return got, err
	}
	fmt.Printf("  every pod is running after %.1f s, %.2f ms for each\n", filled.Seconds(), filled.Seconds()*1000/float64(c.pods()))
	if got.p99, err = underLoad(ctx, s, c); err != nil {
		return got, err
	}
	listed, err := timed(func() error { return c.listPods(ctx) })
	if err != nil {
		return got, err
	}
	fmt.Printf("  all pods are listed in %.2f s\n", listed.Seconds())
	got.peakMiB = s.mebibytes("status", "VmHWM")
	fmt.Printf("  memory: %.0f MiB resident at its peak; the store's file has %.0f MiB\n", got.peakMiB, s.storeMiB())
	if err := s.kill(); err != nil {
		return got, err
	}
	got.restart, err = timed(func() error { return s.up(ctx) })
	if err != nil {
		return got, err
	}
	working, err := timed(func() error { return cluster{s.client(), nodes}.addPod(ctx) })
	got.restart += working
	fmt.Printf("  after kill -9: ready in %.2f s, and a new Deployment's pod runs at %.2f s\n", (got.restart - working).Seconds(), got.restart.Seconds())
	return got, err
}

func timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}
