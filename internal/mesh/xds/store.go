// Package xds carries configuration to proxies by aggregated delta xDS.
//
// A client subscribes to all resources of a type and is sent what differs from
// what it holds. A slow client delays no other, and skips to the latest state.
//
// There are two additions to the protocol, which other clients never notice. A
// change that spans types is marked as one, so a proxy never sees a workload
// without its policy. And a client can ask for a barrier: an answer that comes
// after everything that was true of a pod when it asked.
package xds

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// Socket is the name, in a node's run directory, of the control plane's socket.
const Socket = "xds.sock"

const (
	serviceName = "envoy.service.discovery.v3.AggregatedDiscoveryService"
	streamName  = "DeltaAggregatedResources"
	barrierType = "type.googleapis.com/proa.xds.Barrier"
)

// A Key identifies a resource.
type Key struct {
	Type, Name string
}

// A Change gives resources their new content. Nil removes one.
type Change map[Key]proto.Message

// A Store holds the current resources. It is safe for concurrent use.
type Store struct {
	mu        sync.Mutex
	resources map[Key]*xdspb.Resource
	watchers  map[*watcher]bool
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{resources: map[Key]*xdspb.Resource{}, watchers: map[*watcher]bool{}}
}

// Apply makes a change, of which clients see all or nothing. Content that is
// as it was is not sent again.
func (s *Store) Apply(change Change) error {
	encoded := make(map[Key]*xdspb.Resource, len(change))
	for key, message := range change {
		if encoded[key] = nil; message == nil {
			continue
		}
		data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
		if err != nil {
			return fmt.Errorf("encode %s: %w", key.Name, err)
		}
		// A version is a digest, so it means the same after a restart.
		digest := sha256.Sum256(data)
		encoded[key] = &xdspb.Resource{Name: key.Name, Version: hex.EncodeToString(digest[:12]), Resource: &anypb.Any{TypeUrl: key.Type, Value: data}}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, resource := range encoded {
		if s.resources[key].GetVersion() == resource.GetVersion() {
			continue
		}
		if s.resources[key] = resource; resource == nil {
			delete(s.resources, key)
		}
		for w := range s.watchers {
			if w.types[key.Type] {
				w.mark(key)
			}
		}
	}
	return nil
}
