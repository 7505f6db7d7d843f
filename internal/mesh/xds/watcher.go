package xds

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// maxRefusal bounds the text that is kept of a client's complaint.
const maxRefusal = 1 << 10

// A watcher is the server's side of one stream. It has a goroutine for sending
// only while there is something to send.
type watcher struct {
	*Server
	stream grpc.ServerStream
	caller Caller
	delta  bool
	sender sync.WaitGroup
	nonces int // owned by the sender

	// Guarded by the store's lock.
	self           introduction
	subscriptions  map[string]*subscription
	extras         []proto.Message // sent after what is due
	awaited        []chan map[string]string
	sending, again bool
}

// An introduction is what a client says of itself, in the node of its first request.
type introduction struct{ kind, version string }

// The keys of a node's metadata. Only proa's own clients give a kind.
const (
	kindKey      = "PROA_KIND"
	versionKey   = "ISTIO_VERSION"
	namespaceKey = "NAMESPACE"
	clusterKey   = "CLUSTER_ID"
)

func text(node *xdspb.Node, key string) string {
	value := node.GetMetadata().GetFields()[key].GetStringValue()
	return strings.ToValidUTF8(value[:min(len(value), 64)], "")
}

func (w *watcher) locked(f func()) {
	w.Store.mu.Lock()
	defer w.Store.mu.Unlock()
	f()
}

// add needs the lock.
func (w *watcher) add(extra proto.Message) {
	w.extras = append(w.extras, extra)
	w.signal()
}

// hear needs the lock. It returns the subscription that a request is about.
func (w *watcher) hear(node *xdspb.Node, typeURL, nonce string, refusal *xdspb.Status) (sub *subscription, first bool) {
	if node != nil {
		w.self = introduction{text(node, kindKey), text(node, versionKey)}
	}
	if sub = w.subscriptions[typeURL]; sub == nil {
		w.subscriptions[typeURL] = &subscription{held: map[string]string{}}
		return w.subscriptions[typeURL], true
	}
	if nonce != "" {
		sub.answered, sub.refusal = nonce, ""
	}
	if refusal != nil {
		sub.refusal = strings.ToValidUTF8("refused: "+refusal.Message[:min(len(refusal.Message), maxRefusal)], "")
		w.Log.Warn("a proxy refused its configuration", "proxy", w.caller.ID(), "type", typeURL, "err", sub.refusal)
	}
	return sub, false
}

// ask needs the lock. It has the client's new interest answered.
func (w *watcher) ask(sub *subscription) error {
	if len(w.subscriptions) > maxTypes || len(sub.names) > maxNames {
		return errTooMuch
	}
	sub.due, sub.owed = true, true
	w.signal()
	return nil
}

func (w *watcher) receiveWorld() (err error) {
	request := &xdspb.DiscoveryRequest{}
	if err := w.stream.RecvMsg(request); err != nil {
		return err
	}
	if strings.HasPrefix(request.TypeUrl, DebugPrefix) {
		return w.debug(request)
	}
	names := sortedSet(request.ResourceNames)
	w.locked(func() {
		sub, first := w.hear(request.Node, request.TypeUrl, request.ResponseNonce, request.ErrorDetail)
		if first || !slices.Equal(names, sub.names) {
			sub.all, sub.names = first && len(names) == 0 || slices.Contains(names, "*"), names
			err = w.ask(sub)
		}
	})
	return err
}

func (w *watcher) receiveDelta() (err error) {
	request := &xdspb.DeltaDiscoveryRequest{}
	if err := w.stream.RecvMsg(request); err != nil {
		return err
	}
	switch request.TypeUrl {
	case barrierType:
		return w.raiseBarriers(request.ResourceNamesSubscribe)
	case inventoryType:
		w.takeInventory(request.InitialResourceVersions)
		return nil
	}
	added, dropped := request.ResourceNamesSubscribe, sortedSet(request.ResourceNamesUnsubscribe)
	w.locked(func() {
		sub, first := w.hear(request.Node, request.TypeUrl, request.ResponseNonce, request.ErrorDetail)
		if first && request.InitialResourceVersions != nil {
			sub.held = request.InitialResourceVersions
		} else if !first && len(added)+len(dropped) == 0 {
			return
		}
		if sub.unshare(); sub.held == nil {
			sub.held = map[string]string{}
			for _, name := range sub.changedNames() { // whose removal may still be owed
				sub.held[name] = ""
			}
			sub.changed = nil
		}
		sub.names = slices.DeleteFunc(sortedSet(append(sub.names, added...)), func(name string) bool {
			_, found := slices.BinarySearch(dropped, name)
			return found
		})
		sub.all = (sub.all || first && len(added)+len(dropped) == 0 || slices.Contains(added, "*")) && !slices.Contains(dropped, "*")
		for _, name := range added {
			if name != "*" && (!first || sub.held[name] == "") {
				sub.held[name] = "" // which draws the resource, or word that there is none
			}
		}
		for _, name := range dropped {
			if sub.held[name] = ""; !sub.all { // Under a wildcard, the client must hear whether to keep it.
				delete(sub.held, name)
			}
		}
		err = w.ask(sub)
	})
	return err
}

// raiseBarriers lets a node ask about any pod, and a pod about itself.
func (w *watcher) raiseBarriers(subjects []string) error {
	for _, subject := range subjects {
		if w.caller.Node != "" {
			go w.passBarrier(subject)
		} else if w.caller.Pod != "" && strings.HasPrefix(subject, w.caller.Namespace+"/"+w.caller.Pod+"/") {
			w.passBarrier(subject)
		} else {
			return errors.New("a barrier is for the caller's own pod")
		}
	}
	return nil
}

func (w *watcher) passBarrier(subject string) {
	response := &xdspb.DeltaDiscoveryResponse{TypeUrl: barrierType, Resources: []*xdspb.Resource{{Name: subject}}}
	if err := w.Settle(w.stream.Context(), subject); err != nil {
		w.Log.Warn("no configuration for a proxy's pod", "pod", subject, "err", err)
		response.Resources, response.RemovedResources = nil, []string{subject}
	}
	w.locked(func() { w.add(response) })
}
