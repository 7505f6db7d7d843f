package sidecar

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/route"
)

// checkPatience gives a repair in place the time to act before the container fails.
const checkPatience = 5 * time.Second

var errUncaptured = errors.New("the pod has no capture rules, so its traffic would pass the sidecar by; " +
	"see whether the mesh's node agent runs on its node, and then delete the pod")

func runCapture(args []string) error {
	flags := flag.NewFlagSet("proa capture", flag.ExitOnError)
	check := flags.Bool("check", false, fmt.Sprint("write nothing, and exit with ", capture.Missing, " unless the rules are there"))
	withDNS := flags.Bool("dns", true, "capture the queries to the pod's name server")
	if err := flags.Parse(args); err != nil {
		return err
	} else if *check {
		return awaitRules()
	} else if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return errors.New("this would redirect all of the machine's TCP; it runs in a pod, where injection puts it")
	}
	selection, err := capture.Select(flags.Args())
	if err != nil {
		return err
	}
	var dns netip.Addr
	if *withDNS {
		dns = nameserver()
	}
	if err := capture.SidecarHere(selection, dns); err != nil {
		return fmt.Errorf("write the rules, which needs NET_ADMIN and a kernel with nftables: %w", err)
	}
	return nil
}

func awaitRules() error {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", route.HealthPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	for deadline := time.Now().Add(checkPatience); !capture.Witnessed(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errUncaptured
		}
	}
	return nil
}
