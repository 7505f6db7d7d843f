package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/upkeep"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/role/parts"
)

// access is the API, with the informers that the parts being wired should share.
type access struct {
	*api.Server
	informers informers.SharedInformerFactory
}

func (a access) Informers() informers.SharedInformerFactory { return a.informers }

// wireLeadership runs the controllers: at once on a lone server, and otherwise
// for as long as this one leads.
func (w *wiring) wireLeadership() error {
	if w.store == join.Lone {
		w.wireGrowth()
		return w.wireControllers()
	}
	w.Add("roster", w.attend)
	return nil
}

func (w *wiring) attend(ctx context.Context) error {
	if !await.AllClosed(ctx, w.api.Ready()) {
		return nil
	}
	var terms sync.WaitGroup
	defer terms.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var current *term
	var failure atomic.Pointer[error]
	err := w.api.Store().Attend(ctx, w.self(), w.LogFor("roster"), func(roster store.Roster) {
		if roster == nil {
			w.guard.Dismiss()
		}
		leads := slices.ContainsFunc(roster, func(s store.Server) bool { return s.Leads && s.Name == w.Node.Name })
		switch {
		case !leads && current != nil:
			current.end()
			current = nil
			w.Log.Info("no longer leading")
		case leads && current == nil:
			w.Log.Info("leading")
			ctx, end := context.WithCancel(ctx)
			t := &term{end: end, changed: make(chan struct{}, 1)}
			current = t
			terms.Go(func() {
				if err := w.lead(ctx, t); err != nil && ctx.Err() == nil {
					failure.Store(&err)
					stop()
				}
			})
		}
		if current != nil {
			current.tell(roster)
		}
	})
	if failed := failure.Load(); failed != nil {
		return *failed
	}
	if errors.Is(err, store.ErrRemoved) && w.store == join.External {
		// This server can still write, and its node may have registered again.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = w.doorClient.CoreV1().Nodes().Delete(ctx, w.Node.Name, metav1.DeleteOptions{})
	}
	return err
}

// A term is one spell of leading.
type term struct {
	end     context.CancelFunc
	roster  atomic.Pointer[store.Roster]
	changed chan struct{}
}

func (t *term) tell(roster store.Roster) {
	t.roster.Store(&roster)
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// lead runs the controllers until ctx ends. They and their informers are new, so
// they begin from the store as it is and nothing of them outlasts the term.
func (w *wiring) lead(ctx context.Context, t *term) error {
	own := &wiring{Config: w.Config, ca: w.ca, gateways: w.gateways, endpoints: w.endpoints, api: access{w.api.Server, w.api.NewInformers()}, Set: parts.Set{Log: w.Log}}
	if err := own.wireControllers(); err != nil {
		return err
	}
	own.Add("kubernetes Service", func(ctx context.Context) error {
		upkeep.Run(ctx, t.changed, w.LogFor("roster"), func(ctx context.Context) (time.Duration, error) {
			return 0, w.api.PublishServers(ctx, *t.roster.Load())
		})
		return nil
	})
	own.api.Informers().Start(ctx.Done())
	return own.Run(ctx, func() {})
}
