package volume

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

func TestPublishReplacesEveryFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "volume")
	for _, files := range []map[string]file{
		{"old": {data: []byte("1"), mode: 0o644}, "a/b": {data: []byte("1"), mode: 0o644}},
		{"a/b": {data: []byte("2"), mode: 0o644}},
	} {
		if err := publish(dir, files, noGroup); err != nil {
			t.Fatal(err)
		}
	}
	data, _ := os.ReadFile(filepath.Join(dir, "a/b"))
	if entries, _ := os.ReadDir(dir); string(data) != "2" || len(entries) != 3 {
		t.Errorf("a/b holds %q and the volume %v; want 2, and only one version, ..data and a", data, entries)
	}
	if err := publish(dir, map[string]file{"../escape": {}}, noGroup); err == nil {
		t.Error("a path out of the volume was written")
	}
}

func TestSubPathsStayInsideAndRemoveSparesTheHostsFiles(t *testing.T) {
	host := t.TempDir()
	precious := filepath.Join(host, "inside", "precious")
	for _, err := range []error{
		os.Mkdir(filepath.Dir(precious), 0o755), os.WriteFile(precious, nil, 0o644),
		os.Symlink(t.TempDir(), filepath.Join(host, "absolute")), os.Symlink("..", filepath.Join(host, "relative")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	set := NewManager(t.TempDir(), t.TempDir(), nil, podspec.Node{}).For("uid", func() {})
	pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{
		{Name: "v", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: host}}},
	}}}
	for _, test := range []struct {
		sub     string
		allowed bool
	}{{"absolute", false}, {"relative", false}, {"absolute/new", false}, {"../x", false}, {"new/folder", true}, {"inside", true}} {
		c := &corev1.Container{Name: "c", VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/v", SubPathExpr: "$(SUB)"}}}
		if _, err := set.Mounts(pod, Run{Container: c, Env: podspec.Env{{Name: "SUB", Value: test.sub}}}); (err == nil) != test.allowed {
			t.Errorf("subPath %q gave %v, want allowed = %v", test.sub, err, test.allowed)
		}
	}
	if err := set.Remove(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(precious); err != nil {
		t.Errorf("removing the pod's volumes took a file of the host: %v", err)
	}
}

func TestAVolumeOfHugePagesNeedsARequestForItsSize(t *testing.T) {
	if _, err := os.Stat("/sys/kernel/mm/hugepages/hugepages-2048kB"); err != nil {
		t.Skip("this kernel has no pages of 2 MiB")
	}
	for medium, allowed := range map[corev1.StorageMedium]bool{"HugePages": true, "HugePages-2Mi": true, "HugePages-1Gi": false} {
		set := NewManager(t.TempDir(), t.TempDir(), nil, podspec.Node{}).For("uid", func() {})
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			Volumes:    []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}}}},
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"hugepages-2Mi": resource.MustParse("2Mi")}}}},
		}}
		_, err := set.Prepare(t.Context(), pod)
		var mounted unix.Statfs_t
		if err == nil {
			err = unix.Statfs(set.Folders(pod)["v"], &mounted)
		}
		if (err == nil) != allowed || allowed && (mounted.Type != unix.HUGETLBFS_MAGIC || mounted.Bsize != 2<<20) {
			t.Errorf("%s gives %v and a file system of type %x, want allowed = %v", medium, err, mounted.Type, allowed)
		}
		if err := set.Remove(t.Context()); err != nil {
			t.Error(err)
		}
	}
}
