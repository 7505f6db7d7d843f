// Dradriver is a resource driver on the stock kubeletplugin helper. It offers a
// small and a large device on the node $NODE, and logs each call.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

const (
	name = "gpu.example.com"
	kind = name + "/claim"
	// link finds the container's root as NVIDIA's hooks do, and needs its mounts to be there.
	link = `bundle=$(sed 's/.*"bundle": *"\([^"]*\)".*/\1/')
root=$(sed 's/.*"root": *{ *"path": *"\([^"]*\)".*/\1/' "$bundle/config.json")
cd "$bundle" && test -s "$root/opt/gpu/libgpu.so.1" && ln -sf libgpu.so.1 "$root/opt/gpu/libgpu.so"`
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(library()), 0o755), os.WriteFile(library(), []byte("a library\n"), 0o644)); err != nil {
		return err
	}
	node := os.Getenv("NODE")
	helper, err := kubeletplugin.Start(ctx, driver{},
		kubeletplugin.DriverName(name), kubeletplugin.NodeName(node), kubeletplugin.KubeClient(kubernetes.NewForConfigOrDie(config)), kubeletplugin.HealthService(false))
	if err != nil {
		return err
	}
	defer helper.Stop()
	var devices []resourcev1.Device
	for _, size := range []string{"small", "large"} {
		devices = append(devices, resourcev1.Device{Name: size, Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"size": {StringValue: &size}}})
	}
	pools := map[string]resourceslice.Pool{node: {Slices: []resourceslice.Slice{{Devices: devices}}}}
	if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func library() string { return filepath.Join(kubeletplugin.KubeletPluginsDir, name, "libgpu.so.1") }

func specFile(claim types.UID) string { return "/var/run/cdi/" + name + "-" + string(claim) + ".json" }

type driver struct{}

func (driver) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		spec := cdi.Spec{Version: "0.7.0", Kind: kind, ContainerEdits: cdi.ContainerEdits{
			Mounts:         []*cdi.Mount{{HostPath: library(), ContainerPath: "/opt/gpu/libgpu.so.1", Options: []string{"ro", "nosuid", "nodev", "rbind", "rprivate"}}},
			Hooks:          []*cdi.Hook{{HookName: "createContainer", Path: "/bin/sh", Args: []string{"sh", "-c", link}, Env: []string{"PATH=/usr/bin:/bin"}}},
			AdditionalGIDs: []uint32{44},
		}}
		var result kubeletplugin.PrepareResult
		for _, one := range claim.Status.Allocation.Devices.Results {
			id := fmt.Sprint(claim.UID, "-", one.Device)
			spec.Devices = append(spec.Devices, cdi.Device{Name: id, ContainerEdits: cdi.ContainerEdits{
				Env:         []string{"GPU_" + one.Device + "=" + one.Pool},
				DeviceNodes: []*cdi.DeviceNode{{Path: "/dev/gpu/" + one.Device, HostPath: "/dev/net/tun"}}, // which a container may not open otherwise
			}})
			result.Devices = append(result.Devices, kubeletplugin.Device{Requests: []string{one.Request}, PoolName: one.Pool, DeviceName: one.Device, CDIDeviceIDs: []string{kind + "=" + id}})
		}
		text, err := json.Marshal(spec)
		result.Err = errors.Join(err, os.WriteFile(specFile(claim.UID), text, 0o644))
		results[claim.UID] = result
		fmt.Println("prepare", claim.Name)
	}
	return results, nil
}

func (driver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = os.RemoveAll(specFile(claim.UID))
		fmt.Println("unprepare", claim.Name)
	}
	return results, nil
}

func (driver) HandleError(_ context.Context, err error, message string) { log.Println(message, err) }

func (driver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}
