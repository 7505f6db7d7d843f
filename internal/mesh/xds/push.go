package xds

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/panics"
)

const (
	// chunkSize is about the most that one delta response holds. gRPC's next size of buffer after 32 KiB is 1 MiB.
	chunkSize = 28 << 10
	framing   = 16 // of one resource
	// bulkPatience is how long a client that does not read can keep others from a large push.
	bulkPatience = 2 * time.Second
)

// signal needs the lock.
func (w *watcher) signal() {
	if w.again = true; !w.sending && w.Store.watchers[w] {
		w.sending = true
		w.sender.Go(w.send)
	}
}

func (w *watcher) send() {
	for {
		var again, opening bool
		w.locked(func() {
			again, w.sending, w.again = w.again, w.again, false
			for _, sub := range w.subscriptions {
				opening = opening || sub.owed && sub.all
			}
		})
		if !again || w.push(opening) != nil { // The receiver meets the same error.
			return
		}
	}
}

func (w *watcher) push(opening bool) error {
	if opening {
		defer w.awaitTurn()()
	}
	for _, response := range w.take(w.consultSources()) {
		if err := w.stream.SendMsg(response); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) awaitTurn() (release func()) {
	w.bulk <- struct{}{}
	once := sync.OnceFunc(func() { <-w.bulk })
	timer := time.AfterFunc(bulkPatience, once)
	return func() {
		timer.Stop()
		once()
	}
}

// An answer is a source's, to a question about some names.
type answer struct {
	names     []string
	resources []*xdspb.Resource
}

// consultSources returns by type what is due from them. They may be slow, so it holds no lock meanwhile.
func (w *watcher) consultSources() map[string]answer {
	defer panics.Contain()
	wanted := map[string][]string{}
	w.locked(func() {
		for typeURL, sub := range w.subscriptions {
			if sub.due && w.Sources[typeURL] != nil {
				wanted[typeURL], sub.due = sub.wanted(), false
			}
		}
	})
	made := map[string]answer{}
	for typeURL, names := range wanted {
		if resources, ready := w.Sources[typeURL](w.caller, typeURL, names); ready {
			made[typeURL] = answer{names, resources}
		}
	}
	return made
}

// take returns the responses that are due, with the extras last.
func (w *watcher) take(made map[string]answer) (responses []proto.Message) {
	w.Store.mu.Lock()
	defer w.Store.mu.Unlock()
	// In this order clusters and endpoints come before the listeners and routes that use them.
	for _, typeURL := range slices.Sorted(maps.Keys(w.subscriptions)) {
		sub := w.subscriptions[typeURL]
		current, ready := made[typeURL]
		if w.Sources[typeURL] == nil {
			ready, sub.due = sub.due, false
		} else if !slices.Equal(current.names, sub.wanted()) {
			ready = false // The client has asked for more since, and would take silence for absence.
		}
		if !ready {
			continue
		}
		if u, news := w.update(typeURL, sub, current.resources); news || sub.owed {
			responses = append(responses, w.respond(u)...)
			sub.owed, sub.sent, sub.sentAt = false, strconv.Itoa(w.nonces), time.Now()
		}
	}
	for i, response := range responses {
		if delta, ok := response.(*xdspb.DeltaDiscoveryResponse); ok {
			delta.More = i < len(responses)-1
		}
	}
	responses, w.extras = append(responses, w.extras...), nil
	return responses
}

// update needs the lock.
func (w *watcher) update(typeURL string, sub *subscription, current []*xdspb.Resource) (u update, news bool) {
	u.typeURL = typeURL
	if sub.held == nil {
		for _, name := range sub.changedNames() {
			if resource := w.Store.resources[Key{typeURL, name}]; resource != nil {
				u.resources = append(u.resources, resource)
			} else {
				u.removed = append(u.removed, name)
			}
		}
		sub.changed = nil
		return u, true
	}
	stored := w.Sources[typeURL] == nil
	if stored {
		current = w.Store.lookUp(typeURL, sub.wanted())
	}
	var same bool
	if u.resources, same = sub.sameNames(current); !same {
		sub.unshare()
		u.resources, u.removed = sub.compare(current)
	}
	news = len(u.resources)+len(u.removed) > 0
	switch {
	case !sub.all || !w.delta:
		sub.held, sub.shared = versions(current), nil
	case stored:
		sub.held = nil
	default:
		sub.held, sub.shared = map[string]string{}, current
	}
	if !w.delta {
		u.resources = current
	}
	return u, news
}

func (w *watcher) nonce() string {
	w.nonces++
	return strconv.Itoa(w.nonces)
}

func (w *watcher) respond(u update) (responses []proto.Message) {
	if !w.delta {
		response := &xdspb.DiscoveryResponse{TypeUrl: u.typeURL, VersionInfo: versionOf(u.resources), Nonce: w.nonce()}
		for _, resource := range u.resources {
			response.Resources = append(response.Resources, resource.Resource)
		}
		return []proto.Message{response}
	}
	for rest := u.resources; len(rest) > 0 || responses == nil; {
		count := 0
		for size := 0; count < len(rest) && size < chunkSize; count++ {
			size += len(rest[count].Name) + len(rest[count].Version) + len(u.typeURL) + len(rest[count].Resource.Value) + framing
		}
		response := &xdspb.DeltaDiscoveryResponse{TypeUrl: u.typeURL, Resources: rest[:count], Nonce: w.nonce()}
		if rest = rest[count:]; len(rest) == 0 {
			response.RemovedResources = u.removed
		}
		responses = append(responses, response)
	}
	return responses
}
