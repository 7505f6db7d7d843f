package csi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

// A script is a connection to a driver that answers each call with a code.
type script struct {
	grpc.ClientConnInterface
	codes map[string]codes.Code
	calls []string
}

func (s *script) Invoke(_ context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	name := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(method), "Node"), "Volume")
	s.calls = append(s.calls, name)
	return status.Error(s.codes[name], "as scripted")
}

type bench struct {
	*Manager
	*script
	request Request
	claim   *corev1.PersistentVolumeClaim
}

func newBench(t *testing.T, answers map[string]codes.Code) bench {
	b := bench{script: &script{codes: answers}, claim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "c", Namespace: "ns"}}}
	var err error
	b.Manager, err = Open(Config{RootDir: t.TempDir(), Released: func() {}, Client: fake.NewSimpleClientset(b.claim,
		&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false), VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{"Persistent"}}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s", Namespace: "ns"}, Data: map[string][]byte{"key": {0xff}}})})
	if err != nil {
		t.Fatal(err)
	}
	b.drivers["d"] = []*driver{{spec.NewNodeClient(b.script), "d", map[spec.NodeServiceCapability_RPC_Type]bool{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME: true, spec.NodeServiceCapability_RPC_EXPAND_VOLUME: true, spec.NodeServiceCapability_RPC_GET_VOLUME_STATS: true,
	}}}
	b.request = Request{Pod: &corev1.Pod{}, Dir: b.RootDir + "/pod/v", Volume: &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "d", VolumeHandle: "h"}},
	}}}
	return b
}

func (b bench) mount(t *testing.T) error {
	_, err := b.Mount(t.Context(), b.request)
	return err
}

func (b bench) unmount(t *testing.T) error { return b.UnmountAll(t.Context(), b.RootDir+"/pod") }

func TestAVolumeThatDoesNotExistHoldsAPodOnlyWhileThereAreFiles(t *testing.T) {
	b := newBench(t, map[string]codes.Code{"Stage": codes.NotFound, "Unpublish": codes.NotFound, "Unstage": codes.NotFound})
	data := target(b.request.Dir) + "/data"
	if b.mount(t) == nil || os.MkdirAll(data, 0o700) != nil || b.unmount(t) == nil {
		t.Fatal("it was mounted, or let go with files in it")
	}
	if err := errors.Join(os.Remove(data), b.unmount(t)); err != nil || len(b.publications) > 0 {
		t.Errorf("%v, with %v left", err, b.publications)
	}
}

func TestAVolumeThatCannotGrowInUseGrowsAtItsNextMount(t *testing.T) {
	b := newBench(t, map[string]codes.Code{"Expand": codes.FailedPrecondition})
	if err := b.mount(t); err != nil {
		t.Fatal(err)
	}
	b.request.Growing = true
	for range 2 {
		if err := b.Grow(t.Context(), b.request, b.claim); !errors.Is(err, ErrInUse) {
			t.Errorf("in use: %v", err)
		}
	}
	clear(b.codes)
	err := errors.Join(b.unmount(t), b.mount(t), b.Grow(t.Context(), b.request, b.claim))
	claim, _ := b.Client.CoreV1().PersistentVolumeClaims("ns").Get(t.Context(), "c", metav1.GetOptions{})
	if got := fmt.Sprint(b.calls, claim.Status.Capacity.Storage(), err); got != "[Stage Publish Expand Unpublish Unstage Stage Expand Publish] 2Gi <nil>" {
		t.Error(got)
	}
}

func TestWhichFailuresToGrowAreFinal(t *testing.T) {
	for code, final := range map[codes.Code]bool{codes.Unimplemented: true, codes.OutOfRange: true, codes.Aborted: false, codes.DeadlineExceeded: false} {
		b := newBench(t, map[string]codes.Code{"Expand": code})
		err := errors.Join(b.mount(t), b.Grow(t.Context(), b.request, b.claim))
		claim, _ := b.Client.CoreV1().PersistentVolumeClaims("ns").Get(t.Context(), "c", metav1.GetOptions{})
		if err == nil || (claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizeInfeasible) != final {
			t.Errorf("%v: %v, %+v", code, err, claim.Status)
		}
	}
}

func TestEmptyAnswersAndSecretsThatAreNotText(t *testing.T) {
	b := newBench(t, nil)
	b.request.Volume.Spec.CSI.NodePublishSecretRef = &corev1.SecretReference{Namespace: "ns", Name: "s"}
	if err := b.mount(t); err == nil || !strings.Contains(err.Error(), "key of the Secret ns/s is not text") {
		t.Error(err)
	}
	if usage := b.Usage(t.Context(), b.request.Dir); usage != nil {
		t.Errorf("no figures became %+v", usage)
	}
}
