package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/node/podlog"
	"cluster.local/proa/internal/node/podspec"
)

func (a *Agent) podLogDir() string { return filepath.Join(a.cfg.LogDir, "pods") }

// linkDir has a link to each run's log, by whose name log shippers know the run.
func (a *Agent) linkDir() string { return filepath.Join(a.cfg.LogDir, "containers") }

func (a *Agent) logPath(pod *corev1.Pod, container string, attempt int32) string {
	return filepath.Join(podspec.LogDir(a.podLogDir(), pod), podspec.LogFile(container, attempt))
}

func (a *Agent) linkPath(pod *corev1.Pod, container, id string) string {
	const longestName = 255
	name := fmt.Sprintf("%s_%s_%s-%s", pod.Name, pod.Namespace, container, id)
	return filepath.Join(a.linkDir(), name[:min(len(name), longestName-len(".log"))]+".log")
}

func (a *Agent) removeLog(pod *corev1.Pod, container string, r run) {
	for _, path := range append(podlog.Files(a.logPath(pod, container, r.attempt)), a.linkPath(pod, container, r.id)) {
		os.Remove(path) // or else it goes with the pod
	}
}

// removeLogs needs only the pod's UID.
func (a *Agent) removeLogs(pod *corev1.Pod) (err error) {
	links, _ := os.ReadDir(a.linkDir())
	for _, link := range links {
		if path := filepath.Join(a.linkDir(), link.Name()); strings.HasPrefix(link.Name(), pod.Name[:min(len(pod.Name), 200)]) {
			if target, _ := os.Readlink(path); strings.Contains(target, "_"+string(pod.UID)+"/") {
				os.Remove(path)
			}
		}
	}
	dirs, _ := fs.Glob(os.DirFS(a.podLogDir()), "*_"+string(pod.UID))
	for _, dir := range dirs {
		err = errors.Join(err, os.RemoveAll(filepath.Join(a.podLogDir(), dir)))
	}
	return err
}
