package xds

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// A subscriber is a delta client that names resources beside its wildcard, as ours never do.
type subscriber struct {
	send func(subscribe, unsubscribe []string)
	// drain takes all that the server has to say, and returns the names removed.
	drain func() (removed []string)
	held  map[string]bool
}

func subscribeToAll(t *testing.T) (*Store, subscriber) {
	store, dial := start(t)
	set(t, store, "a", "1")
	stream, err := open(t.Context(), dial("web.shop"), deltaStream)
	must(t, err)
	responses := make(chan *xdspb.DeltaDiscoveryResponse)
	go func() {
		for response := new(xdspb.DeltaDiscoveryResponse); stream.RecvMsg(response) == nil; response = new(xdspb.DeltaDiscoveryResponse) {
			responses <- response
		}
	}()
	s := subscriber{held: map[string]bool{}}
	s.send = func(subscribe, unsubscribe []string) {
		must(t, stream.SendMsg(&xdspb.DeltaDiscoveryRequest{TypeUrl: routes, ResourceNamesSubscribe: subscribe, ResourceNamesUnsubscribe: unsubscribe}))
		synctest.Wait()
	}
	s.drain = func() (removed []string) {
		for {
			synctest.Wait()
			select {
			case response := <-responses:
				for _, resource := range response.Resources {
					s.held[resource.Name] = true
				}
				for _, name := range response.RemovedResources {
					delete(s.held, name)
				}
				removed = append(removed, response.RemovedResources...)
			default:
				return removed
			}
		}
	}
	s.send(nil, nil)
	s.drain()
	return store, s
}

func TestARemovalOutlastsAChangeOfSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, s := subscribeToAll(t)
		for i := range 12 { // until the server waits for the client to read
			set(t, store, "large", fmt.Sprint(i, strings.Repeat("x", 3<<20)))
			synctest.Wait()
		}
		must(t, store.Apply(Change{{routes, "a"}: nil}))
		s.send([]string{"large"}, nil)
		s.drain()
		if got := slices.Sorted(maps.Keys(s.held)); !slices.Equal(got, []string{"large"}) {
			t.Errorf("the client holds %v", got)
		}
	})
}

func TestDroppingANameUnderAWildcardIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := subscribeToAll(t)
		s.send([]string{"a", "absent"}, nil)
		s.drain()
		clear(s.held)
		s.send(nil, []string{"a", "absent"})
		if removed := s.drain(); !s.held["a"] || !slices.Equal(removed, []string{"absent"}) {
			t.Errorf("was sent %v, and told to remove %v", s.held, removed)
		}
	})
}
