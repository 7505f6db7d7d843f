package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
)

// A cloud is a folder. NODE.instance holds a machine's internal address, external
// address and zone. NODE.route holds the range that is routed to it.
type cloud struct {
	dir       string
	balancers balancers
}

func newCloud(dir string) *cloud { return &cloud{dir: dir} }

func (c *cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (c *cloud) ProviderName() string                             { return "folder" }
func (c *cloud) HasClusterID() bool                               { return true }
func (c *cloud) InstancesV2() (cloudprovider.InstancesV2, bool)   { return c, true }
func (c *cloud) Routes() (cloudprovider.Routes, bool)             { return c, true }
func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return &c.balancers, true }
func (c *cloud) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (c *cloud) Zones() (cloudprovider.Zones, bool)               { return nil, false }
func (c *cloud) Clusters() (cloudprovider.Clusters, bool)         { return nil, false }

func (c *cloud) InstanceExists(_ context.Context, node *corev1.Node) (bool, error) {
	_, err := os.Stat(filepath.Join(c.dir, node.Name+".instance"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, err
}

func (c *cloud) InstanceShutdown(context.Context, *corev1.Node) (bool, error) { return false, nil }

func (c *cloud) InstanceMetadata(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	text, err := os.ReadFile(filepath.Join(c.dir, node.Name+".instance"))
	if err != nil {
		return nil, err
	}
	var internal, external, zone string
	if _, err := fmt.Sscan(string(text), &internal, &external, &zone); err != nil {
		return nil, err
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID: "folder://" + node.Name, InstanceType: "small", Region: "here", Zone: zone,
		NodeAddresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: internal}, {Type: corev1.NodeExternalIP, Address: external}, {Type: corev1.NodeHostName, Address: node.Name},
		},
	}, nil
}

func (c *cloud) ListRoutes(context.Context, string) (routes []*cloudprovider.Route, err error) {
	files, err := filepath.Glob(filepath.Join(c.dir, "*.route"))
	for _, file := range files {
		cidr, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		node := strings.TrimSuffix(filepath.Base(file), ".route")
		routes = append(routes, &cloudprovider.Route{Name: node, TargetNode: types.NodeName(node), DestinationCIDR: string(cidr)})
	}
	return routes, err
}

func (c *cloud) CreateRoute(_ context.Context, _, _ string, route *cloudprovider.Route) error {
	return os.WriteFile(filepath.Join(c.dir, string(route.TargetNode)+".route"), []byte(route.DestinationCIDR), 0o644)
}

func (c *cloud) DeleteRoute(_ context.Context, _ string, route *cloudprovider.Route) error {
	return os.Remove(filepath.Join(c.dir, string(route.TargetNode)+".route"))
}
