// Command xds times a change on its way to 2,000 simulated proxies, among 1,000 Services.
//
//	xds BIN            BIN is the folder with proa. See `make bench-xds`.
//	xds BIN sidecars   the proxies are sidecars, and 200 of the Services have routes
//
// It runs one replica of the control plane on an API-only cluster, on loopback.
// Each proxy has a TLS connection and a token, is sent everything that a node's
// proxy is, and acknowledges it. It exits with 1 if a target is missed.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	services, proxies = 1000, 2000
	changes           = 20
	targetTime        = time.Second
	targetMiB         = 150
)

func main() {
	if len(os.Args) != 2 && !slices.Equal(os.Args[min(2, len(os.Args)):], []string{"sidecars"}) {
		log.Fatal("usage: xds BIN [sidecars]")
	}
	if err := run(os.Args[1]+"/proa", len(os.Args) == 3); err != nil {
		log.Fatal(err)
	}
}

func run(proa string, sidecars bool) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "proa-xds-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, proa, append(args, "--data-dir", dir+"/cluster")...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+dir+"/kubeconfig"), os.Stderr
		return cmd
	}
	if err := command("up", "--api-only").Run(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, command("down", "--purge").Run()) }()
	config, err := clientcmd.BuildConfigFromFlags("", dir+"/kubeconfig")
	if err != nil {
		return err
	}
	config.QPS = -1
	c := cluster{kubernetes.NewForConfigOrDie(config), sidecars}
	if err := c.populate(ctx); err != nil {
		return err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	free.Close()
	replica := command("mesh", "serve", "--listen", free.Addr().String())
	if err := replica.Start(); err != nil {
		return err
	}
	defer func() { _ = replica.Process.Kill() }()
	return measure(ctx, c, free.Addr().String(), replica.Process.Pid)
}

func measure(ctx context.Context, c cluster, address string, pid int) error {
	began := time.Now()
	all, err := connect(ctx, c, address)
	if err != nil {
		return err
	}
	fmt.Printf("%d proxies connect at once, and have everything in %.1f s\n", proxies, time.Since(began).Seconds())
	var took []time.Duration
	for i := range changes {
		began = time.Now()
		if err := c.moveEndpoint(ctx, i); err != nil {
			return err
		}
		if err := all.await(ctx); err != nil {
			return err
		}
		took = append(took, time.Since(began).Round(time.Millisecond))
	}
	slices.Sort(took)
	held, peak := mebibytes(pid, "smaps_rollup", "Pss"), mebibytes(pid, "status", "VmHWM")
	fmt.Printf("from the write of an endpoint to the last proxy: median %s, worst of %d %s; target %s\n", took[changes/2], changes, took[changes-1], targetTime)
	fmt.Printf("the control plane's memory: %.0f MiB PSS afterwards (%.0f anonymous), %.0f resident at its peak; target %d\n",
		held, mebibytes(pid, "smaps_rollup", "Anonymous"), peak, targetMiB)
	if took[changes-1] > targetTime || held > targetMiB {
		return errors.New("a target is MISSED")
	}
	return nil
}

func mebibytes(pid int, file, key string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	match := regexp.MustCompile(key + `:\s+(\d+) kB`).FindSubmatch(text)
	if match == nil {
		log.Panicf("no %s in %s: %v", key, file, err)
	}
	kibibytes, _ := strconv.ParseFloat(string(match[1]), 64) // They are digits.
	return kibibytes / 1024
}
