package volume

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/node/csi"
	"cluster.local/proa/internal/node/podspec"
)

func TestALocalDeviceIsFormattedOnceAndOutlivesItsPods(t *testing.T) {
	image := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(image, make([]byte, 8<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("losetup", "--find", "--show", image).Output()
	if err != nil {
		t.Skip("there is no loop device:", err)
	}
	device := strings.TrimSpace(string(output))
	defer func() { _ = run(t.Context(), "losetup", "--detach", device) }()
	request := csi.Request{Pod: &corev1.Pod{}, Volume: &corev1.PersistentVolume{}}
	request.Volume.Spec.Local = &corev1.LocalVolumeSource{Path: device}
	for _, first := range []bool{true, false} {
		set := NewManager(t.TempDir(), t.TempDir(), nil, podspec.Node{}).For("uid", func() {})
		p, err := set.place(t.Context(), request, "v")
		if err != nil {
			t.Fatal(err)
		}
		if first {
			err = os.WriteFile(filepath.Join(p.Path, "file"), []byte("kept"), 0o600)
		}
		data, _ := os.ReadFile(filepath.Join(p.Path, "file"))
		if err := errors.Join(err, set.Remove(t.Context())); err != nil || string(data) != "kept" {
			t.Fatalf("read %q: %v", data, err)
		}
	}
}

func TestTheGroupGetsAVolumeButNothingThatItLinksTo(t *testing.T) {
	dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	inside := filepath.Join(dir, "deep", "file")
	pod := &corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{FSGroup: new(int64(2000))}}}
	if err := errors.Join(os.Mkdir(filepath.Dir(inside), 0o700), os.WriteFile(inside, nil, 0o400), os.WriteFile(outside, nil, 0o400),
		os.Symlink(outside, filepath.Join(dir, "link")), os.Symlink(filepath.Dir(outside), filepath.Join(dir, "folder")), giveToGroup(t.Context(), dir, pod)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string][2]uint32{filepath.Dir(inside): {2000, 0o2770}, inside: {2000, 0o660}, outside: {0, 0o400}} {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil || [2]uint32{stat.Gid, stat.Mode & 0o7777} != want {
			t.Errorf("%s has the group %d and the mode %o, want %d and %o (%v)", path, stat.Gid, stat.Mode, want[0], want[1], err)
		}
	}
}

func TestMountLabel(t *testing.T) {
	for _, c := range []struct {
		pod, second string
		policy      corev1.PodSELinuxChangePolicy
		want        string
	}{
		{pod: "s0:c1,c2", want: "system_u:object_r:container_file_t:s0:c1,c2"},
		{pod: "s0:c1", second: "s0:c1", want: "system_u:object_r:container_file_t:s0:c1"},
		{pod: "s0:c1", second: "s0:c2"},
		{pod: "s0:c1", policy: corev1.SELinuxChangePolicyRecursive},
		{pod: `s0",suid,"`},
		{},
	} {
		mounts := []corev1.VolumeMount{{Name: "v"}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			SecurityContext: &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: c.pod}, SELinuxChangePolicy: &c.policy},
			Containers:      []corev1.Container{{VolumeMounts: mounts}, {VolumeMounts: mounts}},
		}}
		if c.second != "" {
			pod.Spec.Containers[1].SecurityContext = &corev1.SecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: c.second}}
		}
		if got := mountLabel(pod, "v", true); got != c.want || mountLabel(pod, "v", false) != "" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
