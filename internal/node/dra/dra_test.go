package dra

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/types"
	older "k8s.io/kubelet/pkg/apis/dra/v1beta1"

	"cluster.local/proa/internal/node/plugins"
)

// An oldDriver speaks only v1beta1, and counts the claims that it has prepared.
type oldDriver struct {
	older.UnimplementedDRAPluginServer
	prepared atomic.Int32
	cutOff   atomic.Bool // it does its work, and the answer is lost
}

func (d *oldDriver) NodePrepareResources(_ context.Context, r *older.NodePrepareResourcesRequest) (*older.NodePrepareResourcesResponse, error) {
	if d.prepared.Add(1); d.cutOff.Load() {
		return nil, errors.New("cut off")
	}
	devices := []*older.Device{{RequestNames: []string{"gpu/any"}, CdiDeviceIds: []string{"example.com/gpu=0"}}}
	return &older.NodePrepareResourcesResponse{Claims: map[string]*older.NodePrepareResourceResponse{r.Claims[0].Uid: {Devices: devices}}}, nil
}

func (d *oldDriver) NodeUnprepareResources(_ context.Context, r *older.NodeUnprepareResourcesRequest) (*older.NodeUnprepareResourcesResponse, error) {
	d.prepared.Add(-1)
	return &older.NodeUnprepareResourcesResponse{Claims: map[string]*older.NodeUnprepareResourceResponse{r.Claims[0].Uid: {}}}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve returns a driver, and what starts an agent on the same files.
func serve(t *testing.T) (d *oldDriver, start func() *Manager) {
	d, dir, server := &oldDriver{}, t.TempDir(), grpc.NewServer()
	older.RegisterDRAPluginServer(server, d)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close(); server.Stop() })
	return d, func() *Manager {
		m, err := Open(Config{File: filepath.Join(dir, "record"), Changed: func() {}})
		must(t, err)
		_, err = m.Register(t.Context(), plugins.Plugin{Name: "example.com", Versions: []string{older.DRAPluginService}, Conn: conn})
		must(t, err)
		return m
	}
}

func prepare(t *testing.T, m *Manager, pod types.UID, claim, device string) error {
	part := &holding{Driver: "example.com", Name: claim, UID: types.UID(claim), Shares: []share{{"pool", device, true}}}
	return m.prepare(t.Context(), m.driver("example.com"), pod, []*holding{part})
}

func TestASharedClaimIsPreparedFromItsFirstPodToItsLast(t *testing.T) {
	d, start := serve(t)
	m := start()
	must(t, errors.Join(prepare(t, m, "a", "claim", "0"), prepare(t, m, "b", "claim", "0"), m.Release(t.Context(), "a")))
	m = start()
	if got := m.cdiDevices("b", "claim", "gpu"); d.prepared.Load() != 1 || !slices.Equal(got, []string{"example.com/gpu=0"}) {
		t.Errorf("prepared %d times, with the devices %v", d.prepared.Load(), got)
	}
	if got := slices.Concat(m.cdiDevices("b", "claim", "other"), m.cdiDevices("a", "claim", "")); got != nil {
		t.Errorf("another request or pod got %v", got)
	}
	if must(t, m.Release(t.Context(), "b")); d.prepared.Load() != 0 || start().Pods() != nil {
		t.Error("the claim outlived its last pod")
	}
}

func TestAClaimWhoseAnswerWasLostIsUnprepared(t *testing.T) {
	d, start := serve(t)
	if d.cutOff.Store(true); prepare(t, start(), "a", "claim", "0") == nil {
		t.Fatal("a failed call passed for a success")
	}
	if must(t, start().Release(t.Context(), "a")); d.prepared.Load() != 0 {
		t.Error("the device is prepared for nobody")
	}
}

func TestADeviceWaitsUntilItsLastHolderIsUnprepared(t *testing.T) {
	_, start := serve(t)
	m := start()
	must(t, prepare(t, m, "a", "first", "0"))
	for claim, device := range map[string]string{"second": "0", "first": "1"} {
		if err := prepare(t, m, "b", claim, device); err == nil || !strings.Contains(err.Error(), "still prepared") {
			t.Errorf("claim %s with device %s: %v", claim, device, err)
		}
	}
	must(t, errors.Join(m.Release(t.Context(), "a"), prepare(t, m, "b", "second", "0")))
}
