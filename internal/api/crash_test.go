package api

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// victimDir, in the environment, makes the test binary a server to be killed.
const victimDir = "PROA_API_TEST_VICTIM"

// writeUntilKilled prints the name and address of each Service that it creates.
func writeUntilKilled(dir string) error {
	server, err := startServer(dir)
	for n := 0; err == nil; n++ {
		var s *corev1.Service
		if s, err = server.admin.CoreV1().Services("default").Create(context.Background(), newService(fmt.Sprint("s", n), "", ""), metav1.CreateOptions{}); err == nil {
			_, err = fmt.Println(s.Name, s.Spec.ClusterIP)
		}
	}
	return err
}

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	const enough = 150
	dir := t.TempDir()
	victim := exec.CommandContext(t.Context(), os.Args[0])
	victim.Env = append(os.Environ(), victimDir+"="+dir)
	lines := bufio.NewScanner(must(victim.StdoutPipe())(t))
	succeed(t, victim.Start())
	acknowledged := map[string]string{}
	for lines.Scan() {
		name, address, _ := strings.Cut(lines.Text(), " ")
		if acknowledged[name] = address; len(acknowledged) == enough {
			succeed(t, victim.Process.Kill())
		}
	}
	refused(t, victim.Wait(), "killed")

	server := must(startServer(dir))(t)
	defer server.stop()
	services := server.admin.CoreV1().Services("default")
	for name, address := range acknowledged {
		if got := must(services.Get(t.Context(), name, metav1.GetOptions{}))(t).Spec.ClusterIP; got != address {
			t.Errorf("%s has %s, and was promised %s", name, got, address)
		}
		_, err := services.Create(t.Context(), newService("rival", address, ""), metav1.CreateOptions{})
		refused(t, err, "already allocated")
	}
}
