package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/manifest"
)

// lastAppliedLimit is the most that kubectl can remember of an object, in an annotation.
const lastAppliedLimit = 250 << 10

func readManifests(paths []string) (all []manifest.Object, err error) {
	for _, path := range paths {
		objects, err := manifest.Read(path)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// apply waits at most timeout for the workloads, or with zero not at all.
func apply(ctx context.Context, cluster *local.Cluster, objects []manifest.Object, timeout time.Duration) error {
	if len(objects) == 0 {
		return nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig())
	if err != nil {
		return err
	}
	config.QPS, config.Timeout = -1, time.Minute
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	wait := timeout > 0 && !cluster.APIOnly
	if !wait {
		timeout = time.Minute // for definitions
	}
	waiting, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("waited %s", timeout))
	defer cancel()
	write := func(objects []manifest.Object) error { return kubectlApply(ctx, cluster, objects) }
	if err := manifest.Apply(waiting, objects, write, manifest.Waiter{Client: client, Progress: progress}, wait); err != nil {
		return fmt.Errorf("the cluster is up, but %w", err)
	}
	return nil
}

// kubectlApply leaves objects as `kubectl apply` would, so that it can go on with them.
func kubectlApply(ctx context.Context, cluster *local.Cluster, objects []manifest.Object) error {
	inputs := map[bool][]byte{}
	for _, object := range objects {
		text, err := json.Marshal(object)
		if err != nil {
			return err
		}
		large := len(text) > lastAppliedLimit
		inputs[large] = append(inputs[large], text...)
	}
	for large, input := range inputs {
		cmd := exec.CommandContext(ctx, "/proc/self/exe", "kubectl", "--data-dir", cluster.Dir, "apply", "--filename=-", fmt.Sprint("--server-side=", large))
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("its manifests were not applied in full: %w", err)
		}
	}
	return nil
}
