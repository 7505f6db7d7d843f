package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// A devicePlugin gives a container /dev/ID for each device, and their IDs in $DEVICES.
// With $CDI_KIND it leaves the nodes to the CDI devices of that kind.
type devicePlugin struct {
	pluginapi.UnimplementedDevicePluginServer
	count int
}

func (devicePlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

// ListAndWatch lists a broken device too.
func (p devicePlugin) ListAndWatch(_ *pluginapi.Empty, lists grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	devices := []*pluginapi.Device{{ID: "broken", Health: pluginapi.Unhealthy}}
	for i := range p.count {
		devices = append(devices, &pluginapi.Device{ID: fmt.Sprint("widget", i), Health: pluginapi.Healthy})
	}
	err := lists.Send(&pluginapi.ListAndWatchResponse{Devices: devices})
	<-lists.Context().Done()
	return err
}

func (devicePlugin) Allocate(_ context.Context, r *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	answer := &pluginapi.AllocateResponse{}
	for _, c := range r.ContainerRequests {
		setup := &pluginapi.ContainerAllocateResponse{Envs: map[string]string{"DEVICES": strings.Join(c.DevicesIds, ",")}}
		for _, id := range c.DevicesIds {
			if kind := os.Getenv("CDI_KIND"); kind != "" {
				setup.CdiDevices = append(setup.CdiDevices, &pluginapi.CDIDevice{Name: kind + "=" + id})
				continue
			}
			setup.Devices = append(setup.Devices, &pluginapi.DeviceSpec{ContainerPath: "/dev/" + id, HostPath: "/dev/zero", Permissions: "r"})
		}
		answer.ContainerResponses = append(answer.ContainerResponses, setup)
	}
	return answer, nil
}

// offerDevices registers again whenever the node removes its socket, as plugins do.
func offerDevices(resource, number string) error {
	const socket = "tester.sock"
	count, err := strconv.Atoi(number)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, devicePlugin{count: count})
	os.Remove(pluginapi.DevicePluginPath + socket)
	for pace := time.Tick(100 * time.Millisecond); ; <-pace {
		if _, err := os.Stat(pluginapi.DevicePluginPath + socket); err == nil {
			continue
		}
		listener, err := net.Listen("unix", pluginapi.DevicePluginPath+socket)
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(listener) }()
		node, err := grpc.NewClient("unix://"+pluginapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		request := &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: socket, ResourceName: resource}
		if _, err := pluginapi.NewRegistrationClient(node).Register(context.Background(), request, grpc.WaitForReady(true)); err != nil {
			return err
		}
		node.Close()
	}
}
