// Package fairness shares the server between its network clients, by FlowSchemas
// and priority levels.
//
// k8s.io/apiserver's controller does the queueing. It starts with the first
// request that is subject to it. The group system:masters is exempt, as upstream,
// and so is this process, whose workers are few.
package fairness

import (
	"context"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	work "k8s.io/apiserver/pkg/util/flowcontrol/request"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/api/inprocess"
)

const (
	// The seats are what the levels share. More than the cores can serve would
	// only move the queue to where it is not fair.
	seatsPerCore, minSeats, maxSeats = 50, 200, 600
	// A list of a whole collection takes several seats.
	listSeats = 4
	maxWait   = 15 * time.Second
)

// A Gate queues requests, and refuses with 429 those that find no room.
type Gate struct {
	client     kubernetes.Interface
	controller func() flowcontrol.Interface
}

// NewGate returns a gate whose controller, once started, runs until ctx ends.
func NewGate(ctx context.Context, client kubernetes.Interface) *Gate {
	return &Gate{client, sync.OnceValue(func() flowcontrol.Interface {
		metrics.Register()
		factory := informers.NewSharedInformerFactory(client, 0)
		controller := flowcontrol.New(factory, client.FlowcontrolV1(), min(max(seatsPerCore*runtime.GOMAXPROCS(0), minSeats), maxSeats))
		factory.StartWithContext(ctx)
		factory.WaitForCacheSyncWithContext(ctx)
		go controller.Run(ctx.Done()) //nolint:errcheck // It fails only when it is stopped.
		return controller
	})}
}

// Wrap puts the gate before a handler of authenticated requests.
func (g *Gate) Wrap(next http.Handler, longRunning request.LongRunningRequestCheck) http.Handler {
	queued := sync.OnceValue(func() http.Handler {
		controller := g.controller()
		return filters.WithPriorityAndFairness(next, longRunning, controller, func(req *http.Request, _, level string) work.WorkEstimate {
			if info, _ := request.RequestInfoFrom(req.Context()); info.Verb == "list" && info.Name == "" {
				return work.WorkEstimate{InitialSeats: min(listSeats, max(controller.GetMaxSeats(level), 1))}
			}
			return work.WorkEstimate{InitialSeats: 1}
		}, maxWait)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		who, _ := request.UserFrom(req.Context())
		if _, own, _ := inprocess.Authenticate(req); own || slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
			next.ServeHTTP(w, req)
		} else {
			queued().ServeHTTP(w, req)
		}
	})
}
