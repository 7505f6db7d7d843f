package chaos

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

//go:embed testdata/workloads.yaml
var workloads string

const (
	podFields = `terminationGracePeriodSeconds: 1, tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]`
	// Every container holds its pod's name and address. See e2e/tester/witness.go.
	containerFields = `name: c, image: "localhost/witness:1", readinessProbe: {tcpSocket: {port: 8080}, timeoutSeconds: 30},
        command: [/tester, witness, -hold, pod-$(NODE)-$(UID), -hold, address-$(IP)],
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}},
          {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}]`

	// requestTimeout is short, so that a client soon has something new under way during a fault.
	requestTimeout = 2 * time.Second
)

// witness is a path in the folder that all pods share.
func (c *cluster) witness(parts ...string) string {
	return filepath.Join(c.work, "witness", filepath.Join(parts...))
}

func (c *cluster) apply(manifest string, pace time.Duration) error {
	_, err := c.kubectl(strings.NewReplacer("$POD", podFields, "$CONTAINER", containerFields, "$SECRET", secret,
		"$PACE", (10*pace).String(), "$KNOCK", pace.String(),
		"$WITNESS", fmt.Sprintf("{name: witness, hostPath: {path: %q}}", c.witness()), "$MOUNT", "{name: witness, mountPath: /witness}",
	).Replace(manifest), "apply", "-f", "-")
	return err
}

// deploy returns once the workloads run. All that they do is a multiple of pace apart.
func (c *cluster) deploy(t *testing.T, pace time.Duration) {
	must(t, errors.Join(os.MkdirAll(c.witness("held"), 0o700), os.MkdirAll(c.witness("calls"), 0o700)))
	must(t, eventually(func() error { return c.apply(workloads, pace) }))
	must(t, c.converge(t.Context()))
	must(t, c.wire.attach(c.pid(0, "relay")))
}

// testimony returns what the pods have seen that must never happen.
func (c *cluster) testimony() error {
	if text, _ := os.ReadFile(c.witness("violations")); len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}

// A crew is clients that each repeat something until they are stopped.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	seed    uint64
	hired   uint64
}

func newCrew(t *testing.T, seed uint64) *crew {
	c := &crew{seed: seed}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	t.Cleanup(c.stop)
	return c
}

func (c *crew) repeat(pace time.Duration, step func(context.Context, *rand.Rand)) {
	c.hired++
	random := rand.New(rand.NewPCG(c.seed, c.hired))
	c.running.Go(func() {
		for tick := time.Tick(pace); c.ctx.Err() == nil; {
			ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
			step(ctx, random)
			cancel()
			select {
			case <-tick:
			case <-c.ctx.Done():
			}
		}
	})
}

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}

// churn makes pods come and go. What it asks for may fail, as anything may during a fault.
func (c *cluster) churn(ctx context.Context, random *rand.Rand) {
	client, n := c.servers[random.IntN(serverCount)], random.IntN(1<<30)
	apps, options := client.AppsV1(), metav1.PatchOptions{}
	restart := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{"restart":"%d"}}}}}`, n)
	switch random.IntN(6) {
	case 0:
		_, _ = apps.Deployments(namespace).Patch(ctx, "web", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, 2+n%3), options)
	case 1:
		_, _ = apps.Deployments(namespace).Patch(ctx, []string{"web", "ledger", "scratch"}[n%3], types.MergePatchType, restart, options)
	case 2:
		_, _ = apps.StatefulSets(namespace).Patch(ctx, "member", types.MergePatchType, restart, options)
	default:
		if pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{}); err == nil && len(pods.Items) > 0 {
			_ = client.CoreV1().Pods(namespace).Delete(ctx, pods.Items[n%len(pods.Items)].Name, metav1.DeleteOptions{})
		}
	}
}

// contested is how many cluster IPs, and how many node ports, the clients of all servers want at once.
const contested = 2

func contender(name string, address, port int) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, ClusterIP: fmt.Sprint("10.96.0.", 100+address), Ports: []corev1.ServicePort{{Port: 80, NodePort: int32(30000 + port)}},
	}}
}

// contend makes and deletes a Service, and reports any moment at which two had the same.
func contend(t *testing.T, client kubernetes.Interface, name string) func(context.Context, *rand.Rand) {
	services := client.CoreV1().Services(namespace)
	return func(ctx context.Context, random *rand.Rand) {
		if _, err := services.Create(ctx, contender(name, random.IntN(contested), random.IntN(contested)), metav1.CreateOptions{}); err == nil {
			if list, err := services.List(ctx, metav1.ListOptions{}); err == nil {
				if err := checkServices(list.Items); err != nil {
					t.Error(err)
				}
			}
		}
		_ = services.Delete(ctx, name, metav1.DeleteOptions{})
	}
}

func checkServices(services []corev1.Service) error {
	holders := map[string]string{}
	for _, service := range services {
		claims := []string{"address " + service.Spec.ClusterIP}
		if port := service.Spec.Ports[0].NodePort; port != 0 {
			claims = append(claims, fmt.Sprint("port ", port))
		}
		for _, claim := range claims {
			if other := holders[claim]; other != "" {
				return fmt.Errorf("%s is held twice, by the Services %s and %s", claim, other, service.Name)
			}
			holders[claim] = service.Name
		}
	}
	return nil
}
