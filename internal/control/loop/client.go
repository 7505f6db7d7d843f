package loop

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"
)

// A Client writes to the API under one identity, for any number of loops.
type Client struct {
	config   *rest.Config
	http     *http.Client
	core     typedcorev1.CoreV1Interface
	metadata metadata.Interface
	events   record.EventBroadcaster

	mu     sync.Mutex
	groups map[schema.GroupVersion]rest.Interface
}

// NewClient returns a client that acts as config's user.
func NewClient(config *rest.Config) (*Client, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	core, err := typedcorev1.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &Client{
		config: config, http: httpClient, core: core, metadata: metadataClient,
		events: record.NewBroadcaster(), groups: map[schema.GroupVersion]rest.Interface{},
	}, nil
}

// Run sends the loops' events to the API until ctx is cancelled.
func (c *Client) Run(ctx context.Context) error {
	c.events.StartRecordingToSink(yieldingSink{&typedcorev1.EventSinkImpl{Interface: c.core.Events("")}})
	<-ctx.Done()
	c.events.Shutdown()
	return nil
}

func (c *Client) recorder(source string) record.EventRecorder {
	return c.events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: source})
}

// do applies one action. It returns the stored object after a create or an
// update, and otherwise the action's own.
func (c *Client) do(ctx context.Context, action Action) (Object, error) {
	obj := action.Object
	objects := func() metadata.ResourceInterface {
		return c.metadata.Resource(resourceOf(action)).Namespace(obj.GetNamespace())
	}
	switch action.Verb {
	case VerbCreate, VerbUpdate:
		return c.store(ctx, action)
	case VerbSetMetadata:
		patch, err := metadataPatch(obj)
		if err == nil {
			_, err = objects().Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return obj, err
	case VerbDelete:
		options := metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: ptr.To(obj.GetUID()), ResourceVersion: ptr.To(obj.GetResourceVersion())},
		}
		if action.Now {
			options.GracePeriodSeconds = new(int64(0))
		}
		if action.Propagation != "" {
			options.PropagationPolicy = &action.Propagation
		}
		return obj, objects().Delete(ctx, obj.GetName(), options)
	case VerbBind:
		return obj, c.core.Pods(obj.GetNamespace()).Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion()},
			Target:     corev1.ObjectReference{Kind: "Node", Name: action.Node},
		}, metav1.CreateOptions{})
	case VerbConfirm:
		live, err := objects().Get(ctx, obj.GetName(), metav1.GetOptions{})
		if err == nil && (live.UID != obj.GetUID() || live.DeletionTimestamp != nil) {
			err = ErrStale
		}
		return obj, err
	}
	return nil, fmt.Errorf("unknown verb %q", action.Verb)
}

func (c *Client) store(ctx context.Context, action Action) (Object, error) {
	obj, resource := action.Object, resourceOf(action)
	group, err := c.group(resource.GroupVersion())
	if err != nil {
		return nil, err
	}
	request := group.Post()
	if action.Verb == VerbUpdate {
		request = group.Put().Name(obj.GetName())
	}
	if action.Subresource != "" {
		request = request.SubResource(action.Subresource)
	}
	written := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(Object)
	return written, request.NamespaceIfScoped(obj.GetNamespace(), obj.GetNamespace() != "").
		Resource(resource.Resource).Body(obj).Do(ctx).Into(written)
}

func (c *Client) group(version schema.GroupVersion) (rest.Interface, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if group, ok := c.groups[version]; ok {
		return group, nil
	}
	config := rest.CopyConfig(c.config)
	config.GroupVersion, config.APIPath = &version, "/apis"
	if version.Group == "" {
		config.APIPath = "/api"
	}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, ""
	if !scheme.Scheme.IsGroupRegistered(version.Group) {
		config.ContentType = runtime.ContentTypeJSON // for the scale of a custom resource
	}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	group, err := rest.RESTClientForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	c.groups[version] = group
	return group, nil
}

func resourceOf(action Action) schema.GroupVersionResource {
	if !action.Resource.Empty() {
		return action.Resource
	}
	kinds, _, err := scheme.Scheme.ObjectKinds(action.Object)
	if err != nil {
		panic(fmt.Sprintf("an action on a %T must name its resource", action.Object))
	}
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0]) // right for every built-in kind
	return resource
}

func metadataPatch(obj Object) ([]byte, error) {
	// Without omitempty, an emptied list goes out as null, which clears it.
	type fields struct {
		ResourceVersion string                  `json:"resourceVersion"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
		Finalizers      []string                `json:"finalizers"`
	}
	return json.Marshal(map[string]fields{"metadata": {obj.GetResourceVersion(), obj.GetOwnerReferences(), obj.GetFinalizers()}})
}
