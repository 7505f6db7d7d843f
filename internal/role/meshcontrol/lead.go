package meshcontrol

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/wire"
)

// A leader does what only one replica should: it writes.
type leader struct {
	api      *rest.Config
	client   kubernetes.Interface
	custom   dynamic.Interface
	gateways *gateway.Control
	root     []byte
	log      *slog.Logger
}

func (l leader) run(ctx context.Context) error {
	l.log.Info("leading")
	writer, err := loop.NewClient(l.api)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	own := informers.NewSharedInformerFactoryWithOptions(l.client, 0, informers.WithNamespace(wire.RootNamespace))
	publisher := rootPublisher(l.root, own, writer, l.log)
	own.Start(ctx.Done())
	group.Go(func() error { return writer.Run(ctx) })
	group.Go(func() error { return publisher.Run(ctx) })
	group.Go(func() error { return createClasses(ctx, l.custom) })
	group.Go(func() error { return l.gateways.Apply(ctx, writer) })
	return group.Wait()
}

// campaign runs lead whenever this replica holds the Lease, until ctx ends or lead fails.
func campaign(ctx context.Context, client kubernetes.Interface, name string, lead func(context.Context) error) error {
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var term sync.Mutex
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: wire.RootNamespace, Name: layout.Lease}, Labels: ownLabels(),
			Client: client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: name},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		ReleaseOnCancel: true, // A write of the last term that is still on its way is conditional on a version.
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				term.Lock()
				defer term.Unlock()
				if err := lead(ctx); err != nil && ctx.Err() == nil {
					fail(err)
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	for running.Err() == nil {
		elector.Run(running)
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

func ownLabels() map[string]string { return map[string]string{layout.PartLabel: layout.ByControlPlane} }
