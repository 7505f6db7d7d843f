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

// A Key identifies a resource.
type Key struct {
	Type, Name string
}

// A Change gives resources their new content. Nil removes one.
type Change map[Key]proto.Message

// A Store holds the resources that are the same for every client. It is safe for concurrent use.
type Store struct {
	mu        sync.Mutex
	resources map[Key]*xdspb.Resource
	watchers  map[*watcher]bool
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{resources: map[Key]*xdspb.Resource{}, watchers: map[*watcher]bool{}}
}

// Encode returns a resource as it is sent. Its version is a digest, and so means
// the same to every server, and after a restart.
func Encode(key Key, message proto.Message) (*xdspb.Resource, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", key.Name, err)
	}
	digest := sha256.Sum256(data)
	return &xdspb.Resource{Name: key.Name, Version: hex.EncodeToString(digest[:12]), Resource: &anypb.Any{TypeUrl: key.Type, Value: data}}, nil
}

// Apply makes a change, of which clients see all or nothing. Content that is
// as it was is not sent again.
func (s *Store) Apply(change Change) (err error) {
	encoded := make(map[Key]*xdspb.Resource, len(change))
	for key, message := range change {
		if encoded[key] = nil; message != nil {
			if encoded[key], err = Encode(key, message); err != nil {
				return err
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := map[string][]string{}
	for key, resource := range encoded {
		if s.resources[key].GetVersion() == resource.GetVersion() {
			continue
		}
		if s.resources[key] = resource; resource == nil {
			delete(s.resources, key)
		}
		changed[key.Type] = append(changed[key.Type], key.Name)
	}
	for typeURL, names := range changed {
		s.announce(typeURL, names)
	}
	return nil
}

// Touch says that what a Source gives for these types may have changed.
func (s *Store) Touch(types ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, typeURL := range types {
		s.announce(typeURL, nil)
	}
}

// announce needs the lock. The watchers share names, and do not change it.
func (s *Store) announce(typeURL string, names []string) {
	for w := range s.watchers {
		if sub := w.subscriptions[typeURL]; sub != nil {
			sub.note(names)
			w.signal()
		}
	}
}

// lookUp needs the lock. Without names it returns all of a type.
func (s *Store) lookUp(typeURL string, names []string) (found []*xdspb.Resource) {
	for _, name := range names {
		if resource := s.resources[Key{typeURL, name}]; resource != nil {
			found = append(found, resource)
		}
	}
	if names == nil {
		for key, resource := range s.resources {
			if key.Type == typeURL {
				found = append(found, resource)
			}
		}
	}
	return found
}
