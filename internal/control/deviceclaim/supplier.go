package deviceclaim

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	resourceinformers "k8s.io/client-go/informers/resource/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scheduler"
)

// compiledSelectors is how many CEL programs are kept.
const compiledSelectors = 256

// A Supplier gives devices to the pods that the scheduler places.
type Supplier struct {
	api       resourceinformers.Interface
	shared    informers.SharedInformerFactory
	selectors *cel.Cache
}

// NewSupplier starts no informer.
func NewSupplier(shared informers.SharedInformerFactory) *Supplier {
	return &Supplier{shared: shared, api: shared.Resource().V1()}
}

// Serves takes the pods with claims, and those with an extended resource, for which a class may stand.
func (s *Supplier) Serves(pod *corev1.Pod) bool { return HasClaims(pod) || len(extendedNames(pod)) > 0 }

// Watches follows all that an allocation depends on.
func (s *Supplier) Watches(changed func() []loop.Key) ([]loop.Watch, error) {
	s.selectors = cel.NewCache(compiledSelectors, cel.Features{EnableConsumableCapacity: true})
	return []loop.Watch{
		loop.OnAny[*claim](s.api.ResourceClaims().Informer(), changed),
		loop.OnAny[*resourcev1.ResourceSlice](s.api.ResourceSlices().Informer(), changed),
		loop.OnAny[*resourcev1.DeviceClass](s.api.DeviceClasses().Informer(), changed),
		loop.OnAny[*resourcev1.DeviceTaintRule](s.api.DeviceTaintRules().Informer(), changed),
	}, nil
}

// Open adds up what is allocated.
func (s *Supplier) Open(ctx context.Context, now time.Time) scheduler.Stock {
	k := &stock{
		ctx: ctx, now: now, selectors: s.selectors, classes: classLister{s.api.DeviceClasses().Lister()}, pods: s.shared.Core().V1().Pods().Lister(),
		claims: map[loop.Key]*claim{}, written: map[loop.Key]bool{},
		taken: structured.AllocatedState{
			AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
			AggregatedCapacity: structured.NewConsumedCapacityCollection(),
		},
	}
	// Caches do not fail.
	claims, _ := s.api.ResourceClaims().Lister().List(labels.Everything())
	rules, _ := s.api.DeviceTaintRules().Lister().List(labels.Everything())
	k.slices, _ = s.api.ResourceSlices().Lister().List(labels.Everything())
	for _, c := range claims {
		k.claims[keyOf(c)] = c
		k.take(c.Status.Allocation)
	}
	slices.SortFunc(k.slices, func(a, b *resourcev1.ResourceSlice) int { return cmp.Compare(a.Name, b.Name) })
	for i, slice := range k.slices {
		k.slices[i] = withRules(slice, rules)
	}
	return k
}

// A stock is the devices and the claims, as one plan will leave them.
type stock struct {
	ctx       context.Context // of that plan
	now       time.Time
	selectors *cel.Cache
	classes   classLister
	pods      corelisters.PodLister
	slices    []*resourcev1.ResourceSlice
	claims    map[loop.Key]*claim
	written   map[loop.Key]bool // a second write in one plan would conflict with the first
	taken     structured.AllocatedState
}

func keyOf(c *claim) loop.Key { return loop.Key{Namespace: c.Namespace, Name: c.Name} }

func (k *stock) take(allocation *resourcev1.AllocationResult) {
	if allocation == nil {
		return
	}
	for _, result := range allocation.Devices.Results {
		switch id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device); {
		case ptr.Deref(result.AdminAccess, false):
		case result.ShareID == nil:
			k.taken.AllocatedDevices.Insert(id)
		default:
			k.taken.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
			k.taken.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
		}
	}
}

// allocator is good until more is taken. Its features are those that Kubernetes 1.37 has on.
func (k *stock) allocator() (structured.Allocator, error) {
	features := structured.Features{
		AdminAccess: true, ConsumableCapacity: true, DeviceBindingAndStatus: true, DeviceTaints: true, PartitionableDevices: true, PrioritizedList: true,
	}
	return structured.NewAllocator(k.ctx, features, k.taken, k.classes, k.slices, k.selectors)
}

type classLister struct {
	resourcelisters.DeviceClassLister
}

func (l classLister) List() ([]*resourcev1.DeviceClass, error) {
	return l.DeviceClassLister.List(labels.Everything())
}
