package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"cluster.local/proa/internal/node/plugins"
)

const (
	patience = 45 * time.Second // for one call
	// absence is how long a driver may be away, as for an upgrade, before its slices are deleted.
	absence = 30 * time.Second
)

// services are the versions of the plugin service, the best first. Their messages are the same on the wire.
var services = []string{drapb.DRAPluginService, "v1beta1.DRAPlugin"}

// A driver is the plugins of one name: none while it is away, and two during an upgrade.
type driver struct {
	name string
	turn sync.Mutex // held to prepare or unprepare

	mu        sync.Mutex
	endpoints []*endpoint
	left      time.Time // when the last of them went
}

type endpoint struct {
	conn    *grpc.ClientConn
	service string
}

func (m *Manager) driver(name string) *driver {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drivers[name] == nil {
		m.drivers[name] = &driver{name: name, left: time.Now()}
	}
	return m.drivers[name]
}

// Register is the plugins.Handler of resource drivers.
func (m *Manager) Register(_ context.Context, plugin plugins.Plugin) (gone func(), err error) {
	i := slices.IndexFunc(services, func(service string) bool { return slices.Contains(plugin.Versions, service) })
	if i < 0 {
		return nil, fmt.Errorf("the driver offers %q, and the node needs %s", plugin.Versions, strings.Join(services, " or "))
	}
	if err := m.remember(plugin.Name, true); err != nil {
		return nil, err
	}
	d, e := m.driver(plugin.Name), &endpoint{plugin.Conn, services[i]}
	defer m.cfg.Changed()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints = append(d.endpoints, e)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.endpoints, d.left = slices.DeleteFunc(d.endpoints, func(other *endpoint) bool { return other == e }), time.Now()
		select {
		case m.departed <- struct{}{}:
		default:
		}
	}, nil
}

func (m *Manager) remember(name string, present bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.record.Drivers = slices.DeleteFunc(m.record.Drivers, func(other string) bool { return other == name }); present {
		m.record.Drivers = append(m.record.Drivers, name)
	}
	return m.save()
}

// Run deletes the node's slices of drivers that have gone, so that no more pods come for their devices.
func (m *Manager) Run(ctx context.Context) error {
	for {
		var due <-chan time.Time
		if wait := m.withdraw(ctx); wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-m.departed:
		case <-ctx.Done():
			return nil
		}
	}
}

// withdraw returns how soon it has more to do, or zero.
func (m *Manager) withdraw(ctx context.Context) (wait time.Duration) {
	m.mu.Lock()
	names := slices.Clone(m.record.Drivers)
	m.mu.Unlock()
	for _, name := range names {
		d := m.driver(name)
		d.mu.Lock()
		present, left := len(d.endpoints) > 0, time.Until(d.left.Add(absence))
		d.mu.Unlock()
		if present {
			continue
		}
		if left <= 0 {
			err := m.deleteSlices(ctx, d)
			if left = absence; err == nil {
				continue
			}
			m.cfg.Log.Warn("slices of a departed driver not deleted", "driver", name, "error", err)
		}
		if wait == 0 || left < wait {
			wait = left
		}
	}
	return wait
}

func (m *Manager) deleteSlices(ctx context.Context, d *driver) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	own := fields.Set{resourcev1.ResourceSliceSelectorNodeName: m.cfg.NodeName, resourcev1.ResourceSliceSelectorDriver: d.name}
	if err := m.cfg.Client.ResourceV1().ResourceSlices().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: own.String()}); err != nil {
		return err
	}
	_, away := d.newest() // one that has come back meanwhile publishes them again
	return m.remember(d.name, away == nil)
}

func (d *driver) newest() (*endpoint, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.endpoints) == 0 {
		return nil, errors.New("the driver is not running on this node")
	}
	return d.endpoints[len(d.endpoints)-1], nil
}

func call(ctx context.Context, d *driver, method string, request, response proto.Message) error {
	e, err := d.newest()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return e.conn.Invoke(ctx, "/k8s.io.kubelet.pkg.apis.dra."+e.service+"/"+method, request, response)
}

func claimsOf(holdings []*holding) (claims []*drapb.Claim) {
	for _, h := range holdings {
		claims = append(claims, &drapb.Claim{Namespace: h.Namespace, Name: h.Name, Uid: string(h.UID)})
	}
	return claims
}

// verdict turns a driver's answer for one claim into an error.
func verdict(h *holding, answered bool, complaint string) error {
	if !answered {
		return fmt.Errorf("claim %s: the driver left it out of its answer", h.Name)
	} else if complaint != "" {
		return fmt.Errorf("claim %s: %s", h.Name, complaint)
	}
	return nil
}

// prepare returns what succeeded, beside the failures.
func (d *driver) prepare(ctx context.Context, holdings []*holding) (prepared map[*holding][]device, err error) {
	var response drapb.NodePrepareResourcesResponse
	if err := call(ctx, d, "NodePrepareResources", &drapb.NodePrepareResourcesRequest{Claims: claimsOf(holdings)}, &response); err != nil {
		return nil, err
	}
	prepared = map[*holding][]device{}
	for _, h := range holdings {
		answer, answered := response.Claims[string(h.UID)]
		if failure := verdict(h, answered, answer.GetError()); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		prepared[h] = nil
		for _, one := range answer.GetDevices() {
			prepared[h] = append(prepared[h], device{one.RequestNames, one.CdiDeviceIds})
		}
	}
	return prepared, err
}

// unprepare returns what succeeded, beside the failures.
func (d *driver) unprepare(ctx context.Context, holdings []*holding) (done []*holding, err error) {
	if len(holdings) == 0 {
		return nil, nil
	}
	var response drapb.NodeUnprepareResourcesResponse
	if err := call(ctx, d, "NodeUnprepareResources", &drapb.NodeUnprepareResourcesRequest{Claims: claimsOf(holdings)}, &response); err != nil {
		return nil, err
	}
	for _, h := range holdings {
		answer, answered := response.Claims[string(h.UID)]
		if failure := verdict(h, answered, answer.GetError()); failure != nil {
			err = errors.Join(err, failure)
		} else {
			done = append(done, h)
		}
	}
	return done, err
}
