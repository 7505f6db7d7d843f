package xds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/version"
)

// The pause between streams grows from the first to the second while they bring nothing.
const (
	retryDelay   = 200 * time.Millisecond
	longestDelay = 3 * time.Second
)

// A Client follows the control plane, across its restarts.
type Client struct {
	conn  grpc.ClientConnInterface
	apply func(Change)
	log   *slog.Logger
	self  *xdspb.Node
	names map[string][]string // by type

	// Owned by Run.
	versions map[string]map[string]string // by type and name
	pause    time.Duration

	mu      sync.Mutex
	stream  grpc.ClientStream // nil until it has delivered every type
	waiting []barrier
}

type barrier struct {
	subject string
	passed  chan error
}

// NewClient returns a client, of a kind such as "gateway", that calls apply with
// each change to the wanted resources. A key without a name stands for all of its
// type. The first call has them all.
func NewClient(conn grpc.ClientConnInterface, kind string, wanted []Key, apply func(Change), log *slog.Logger) *Client {
	c := &Client{conn: conn, apply: apply, log: log, names: map[string][]string{}, versions: map[string]map[string]string{}}
	c.self = describe("", map[string]string{kindKey: kind, versionKey: version.Proa()})
	for _, key := range wanted {
		c.names[key.Type], c.versions[key.Type] = append(c.names[key.Type], cmp.Or(key.Name, "*")), map[string]string{}
	}
	return c
}

// Run follows until ctx ends.
func (c *Client) Run(ctx context.Context) error {
	for {
		err := c.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		c.log.Warn("control plane lost; keeping its last word", "err", err)
		c.pause = min(c.pause+retryDelay, longestDelay)
		select {
		case <-ctx.Done():
		case <-time.After(c.pause):
		}
	}
}

// Await returns once all that was true of the subject when it was called has
// been applied. Calls for one subject must not overlap.
func (c *Client) Await(ctx context.Context, subject string) error {
	b := barrier{subject, make(chan error, 1)}
	c.mu.Lock()
	c.waiting = append(c.waiting, b)
	c.ask(b)
	c.mu.Unlock()
	select {
	case err := <-b.passed:
		return err
	case <-ctx.Done():
		c.release(subject, nil)
		return fmt.Errorf("wait for the control plane: %w", ctx.Err())
	}
}

// ask needs the lock. If the stream has failed, the next one asks again.
func (c *Client) ask(b barrier) {
	if c.stream != nil {
		_ = c.stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: barrierType, ResourceNamesSubscribe: []string{b.subject}})
	}
}

func (c *Client) release(subject string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, b := range c.waiting {
		if b.subject == subject {
			b.passed <- err
			c.waiting = append(c.waiting[:i], c.waiting[i+1:]...)
			return
		}
	}
}

func (c *Client) setStream(stream grpc.ClientStream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream != stream {
		c.stream = stream
		for _, b := range c.waiting {
			c.ask(b)
		}
	}
}

func (c *Client) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer c.setStream(nil)
	defer cancel()
	stream, err := open(ctx, c.conn, deltaStream)
	if err != nil {
		return err
	}
	unheard := map[string]bool{}
	for typeURL, held := range c.versions {
		unheard[typeURL] = true
		// RecvMsg gives the reason for a failure.
		_ = stream.SendMsg(&xdspb.DeltaDiscoveryRequest{Node: c.self, TypeUrl: typeURL, ResourceNamesSubscribe: c.names[typeURL], InitialResourceVersions: held})
	}
	var batch []*xdspb.DeltaDiscoveryResponse
	for {
		response := &xdspb.DeltaDiscoveryResponse{}
		if err := stream.RecvMsg(response); err != nil {
			return err
		}
		switch response.TypeUrl {
		case barrierType:
			c.pass(response)
			continue
		case inventoryType:
			c.list(stream)
			continue
		}
		delete(unheard, response.TypeUrl)
		if batch = append(batch, response); response.More || len(unheard) > 0 {
			continue
		}
		if err := c.commit(stream, batch); err != nil {
			return err
		}
		c.setStream(stream)
		batch, c.pause = nil, 0
	}
}

func (c *Client) pass(response *xdspb.DeltaDiscoveryResponse) {
	for _, resource := range response.Resources {
		c.release(resource.Name, nil)
	}
	for _, subject := range response.RemovedResources {
		c.release(subject, errors.New("the control plane could not look the pod up; its log says why"))
	}
}

func (c *Client) list(stream grpc.ClientStream) {
	held := map[string]string{}
	for typeURL, versions := range c.versions {
		for name, version := range versions {
			held[typeURL+" "+name] = version
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: inventoryType, InitialResourceVersions: held}) // as above
}

// commit applies a batch and acknowledges it, or refuses all of it.
func (c *Client) commit(stream grpc.ClientStream, batch []*xdspb.DeltaDiscoveryResponse) error {
	change, err := c.decode(batch)
	var refusal *xdspb.Status
	if err != nil {
		refusal = &xdspb.Status{Message: err.Error()}
	} else {
		c.apply(change)
		c.remember(batch)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, response := range batch {
		err = errors.Join(err, stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: response.TypeUrl, ResponseNonce: response.Nonce, ErrorDetail: refusal}))
	}
	return err
}

func (c *Client) decode(batch []*xdspb.DeltaDiscoveryResponse) (Change, error) {
	change := Change{}
	for _, response := range batch {
		if c.versions[response.TypeUrl] == nil {
			return nil, fmt.Errorf("unexpected type %s", response.TypeUrl)
		}
		for _, resource := range response.Resources {
			message, err := resource.Resource.UnmarshalNew()
			if err != nil {
				return nil, fmt.Errorf("decode %s: %w", resource.Name, err)
			}
			change[Key{response.TypeUrl, resource.Name}] = message
		}
		for _, name := range response.RemovedResources {
			change[Key{response.TypeUrl, name}] = nil
		}
	}
	return change, nil
}

func (c *Client) remember(batch []*xdspb.DeltaDiscoveryResponse) {
	for _, response := range batch {
		for _, resource := range response.Resources {
			c.versions[response.TypeUrl][resource.Name] = resource.Version
		}
		for _, name := range response.RemovedResources {
			delete(c.versions[response.TypeUrl], name)
		}
	}
}
