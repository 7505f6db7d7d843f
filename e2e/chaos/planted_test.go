package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// caught waits until a check fails, with all the words.
func caught(t *testing.T, check func() error, words ...string) {
	t.Helper()
	must(t, eventually(func() error {
		err := check()
		for _, word := range words {
			if !strings.Contains(fmt.Sprint(err), word) {
				return errors.Join(fmt.Errorf("the check did not say %q", word), err)
			}
		}
		return nil
	}))
}

// Each check passes on a sound cluster, and fails once its fault is planted there.
func TestEachCheckCanFail(t *testing.T) {
	t.Parallel()
	tr := startTrial(t, built("proa"), 1, busy)
	t.Run("damaged paths", func(t *testing.T) { feelDamage(t, tr.cluster) })
	r := tr.judge(t)
	t.Run("history", func(t *testing.T) { plantInHistory(t, r) })
	t.Run("held twice", func(t *testing.T) { plantImpostor(t, tr.cluster) })
	t.Run("plaintext", func(t *testing.T) { plantPlaintext(t, tr.cluster) })
	t.Run("no convergence", func(t *testing.T) { plantStall(t, tr.cluster) })
	t.Run("leaks", func(t *testing.T) {
		_, _ = tr.servers[0].CoreV1().Services(namespace).Create(t.Context(), contender("kept", 0, 0), metav1.CreateOptions{}) // or a contender has them still
		caught(t, func() error { return tr.checkLeaks(t.Context()) }, "volume pvc-", "claim: ", "process of", "mount /run/proa", "cgroup /", "link proapod",
			"file /var/lib/kubelet/pods/", "file /var/lib/proa/volumes/", "file /var/lib/proa/runtime/", "file /var/log/pods/", "file /var/log/containers/", "file /run/proa/volumes/", "file /run/proa/sandboxes/", "file /run/proa/containers/")
	})
}

// feelDamage shows that the faults themselves are real.
func feelDamage(t *testing.T, c *cluster) {
	n := &nemesis{cluster: c}
	defer func() { must(t, n.mend()) }()
	ask := func(limit time.Duration) error { // A read needs a word from another server.
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		_, err := c.servers[2].CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		return err
	}
	const lag = 100 * time.Millisecond
	must(t, n.inject(fault{kind: delay, node: 3, others: []node{1, 2}, damage: damage{delay: lag}}))
	began := time.Now()
	if must(t, eventually(func() error { return ask(time.Minute) })); time.Since(began) < lag {
		t.Error("a read was quicker than its path")
	}
	must(t, n.inject(fault{kind: partition, node: 3, others: []node{1, 2}, damage: damage{loss: 1}}))
	caught(t, func() error { return ask(time.Second) }, "deadline")
	must(t, n.inject(fault{kind: fill, node: 5}))
	caught(t, func() error { return os.WriteFile(filepath.Join(c.disk(5), "more"), make([]byte, 1<<20), 0o600) }, "no space")
}

func plantInHistory(t *testing.T, sound record) {
	end := sound.watches[0][len(sound.watches[0])-1].at + time.Hour
	with := func(ops ...operation) record {
		for i := range ops { // one after another, when all else is over
			ops[i].key, ops[i].call, ops[i].answer = "register-0", end+time.Duration(2*i), end+time.Duration(2*i+1)
		}
		return record{append(slices.Clone(sound.operations), ops...), sound.watches}
	}
	op := func(kind outcome, value string, expected *string) operation {
		return operation{version: version{value: value}, outcome: kind, expected: expected}
	}
	old := op(written, "old", nil)
	must(t, with(old, op(written, "new", &old.value), op(read, "new", nil)).checkLinearizable())
	caught(t, with(old, op(written, "new", nil), op(read, "old", nil)).checkLinearizable, "Illegal")
	caught(t, with(old, op(written, "one", &old.value), op(written, "other", &old.value)).checkLinearizable, "Illegal")
	caught(t, with(old, op(refused, "new", &old.value)).checkLinearizable, "Illegal")
	caught(t, with(old).checkWatches, "has a gap")

	watching := func(seen []sighting) record {
		return record{sound.operations, append(slices.Clone(sound.watches), seen)}
	}
	seen := sound.watches[0]
	caught(t, watching(seen[1:]).checkWatches, "has a gap")
	caught(t, watching(slices.Concat(seen[1:], seen[:1])).checkWatches, "out of order")
	caught(t, watching(slices.Concat(seen[:1], seen)).checkWatches, "out of order")

	caught(t, func() error { return checkServices([]corev1.Service{*contender("a", 0, 0), *contender("b", 0, 1)}) }, "address 10.96.0.100 is held twice")
	caught(t, func() error { return checkServices([]corev1.Service{*contender("a", 0, 0), *contender("b", 1, 0)}) }, "port 30000 is held twice")
	caught(t, func() error { return checkFlat(gauge{unit: "descriptors"}, []float64{40, 60, 80}) }, "grows")
}

// plantImpostor runs a pod that takes what others have.
func plantImpostor(t *testing.T, c *cluster) {
	web, err := c.servers[0].CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=web", FieldSelector: "status.phase=Running"})
	must(t, err)
	volume, err := c.kubectl("", "get", "pvc", "ledger", "-o", "jsonpath={.spec.volumeName}")
	must(t, err)
	folders, _ := filepath.Glob(filepath.Join(c.dir, "nodes/*/lib/proa/volumes", volume))
	address, port := "address-"+web.Items[0].Status.PodIP, "port-8080-"+web.Items[0].Spec.NodeName
	must(t, c.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: impostor}
spec:
      {$POD, volumes: [$WITNESS, {name: data, hostPath: {path: %q}}], containers: [{$CONTAINER, volumeMounts: [$MOUNT, {name: data, mountPath: /data}],
        args: [-hold, %s, -hold, %s, -hold, identity-member-0, -volume, /data, -volume, /dev/shm]}]}`, folders[0], address, port), busy))
	caught(t, c.testimony, address+" is held twice", port+" is held twice", "identity-member-0 is held twice", "volume is held twice", "the volume has lost its files")
	_, err = c.kubectl("", "delete", "pod", "impostor")
	must(t, err)
}

func plantPlaintext(t *testing.T, c *cluster) {
	_, err := c.kubectl("", "delete", "peerauthentication", "strict")
	must(t, err)
	caught(t, c.testimony, "was let in")
	_, err = c.kubectl("", "label", "pods", "-l", "app=client", "istio.io/dataplane-mode=none")
	must(t, err)
	caught(t, c.wire.checkSecrecy, "in plaintext")
}

// plantStall ends a container behind the back of its node, so that the API is wrong about it.
func plantStall(t *testing.T, c *cluster) {
	settled := func() error { return c.checkSettled(t.Context()) }
	must(t, eventually(settled))
	agent := c.pid(4, "agent")
	must(t, unix.Kill(agent, unix.SIGSTOP))
	defer func() { must(t, unix.Kill(agent, unix.SIGCONT)) }()
	must(t, killAll(c.containers(4)[0]))
	caught(t, settled, "is said to run")
}
