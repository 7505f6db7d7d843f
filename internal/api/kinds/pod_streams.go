package kinds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/conversion/queryparams"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericrest "k8s.io/apiserver/pkg/registry/generic/rest"
	"k8s.io/apiserver/pkg/registry/rest"
	translator "k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

// locate returns the URL at which a pod's node serves the given action, and the
// pod itself.
func (r *Registry) locate(ctx context.Context, action, name string) (*url.URL, *corev1.Pod, error) {
	pod, err := Get[*corev1.Pod](ctx, r, request.NamespaceValue(ctx), name)
	if err != nil {
		return nil, nil, err
	}
	if pod.Spec.NodeName == "" {
		return nil, nil, apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", name))
	}
	node, err := Get[*corev1.Node](ctx, r, "", pod.Spec.NodeName)
	if err != nil {
		return nil, nil, err
	}
	location, err := r.locateNode(node)
	if err != nil {
		return nil, nil, err
	}
	location.Path = path.Join("/", action, pod.Namespace, pod.Name)
	return location, pod, nil
}

// locateNode returns the root of a node's own API.
func (r *Registry) locateNode(node *corev1.Node) (*url.URL, error) {
	if r.config.Tunnel.Reaches(node) {
		return &url.URL{Scheme: "http", Host: backend.TunnelHost(node.Name)}, nil
	}
	address := nodeAddress(node, corev1.NodeInternalIP)
	if address == "" {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("node %s has reported no InternalIP", node.Name))
	}
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(address, kubeletPort(node))}, nil
}

func kubeletPort(node *corev1.Node) string {
	return strconv.Itoa(int(cmp.Or(node.Status.DaemonEndpoints.KubeletEndpoint.Port, 10250)))
}

// locateContainer is locate for one container, which may go unnamed if it is
// the only one.
func (r *Registry) locateContainer(ctx context.Context, action, name, container string) (*url.URL, error) {
	location, pod, err := r.locate(ctx, action, name)
	if err != nil {
		return nil, err
	}
	var names []string
	for c := range podspec.EveryContainer(&pod.Spec) {
		names = append(names, c.Name)
	}
	switch {
	case container == "" && len(pod.Spec.Containers) == 1:
		container = pod.Spec.Containers[0].Name
	case container == "":
		return nil, apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: %s", name, names))
	case !slices.Contains(names, container):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", container, name))
	}
	return location.JoinPath(container), nil
}

// A logEndpoint relays a container's log from its node.
type logEndpoint struct{ registry *Registry }

func (logEndpoint) New() runtime.Object { return &corev1.Pod{} }

func (logEndpoint) Destroy() {}

func (logEndpoint) ProducesMIMETypes(string) []string { return []string{"text/plain"} }

func (logEndpoint) ProducesObject(string) any { return "" }

func (logEndpoint) NewGetOptions() (runtime.Object, bool, string) {
	return &corev1.PodLogOptions{}, false, ""
}

func (e logEndpoint) Get(ctx context.Context, name string, given runtime.Object) (runtime.Object, error) {
	options := *given.(*corev1.PodLogOptions)
	errs := check.Run(func(f check.Field) {
		check.AtLeast(f.At("tailLines"), options.TailLines, 0)
		check.AtLeast(f.At("limitBytes"), options.LimitBytes, 1)
		check.AtLeast(f.At("sinceSeconds"), options.SinceSeconds, 1)
		if options.SinceSeconds != nil && options.SinceTime != nil {
			f.At("sinceTime").Forbidden("at most one of `sinceTime` or `sinceSeconds` may be specified")
		}
	})
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, name, errs)
	}
	location, err := e.registry.locateContainer(ctx, "containerLogs", name, options.Container)
	if err != nil {
		return nil, err
	}
	options.Container = ""
	query, err := queryparams.Convert(&options)
	if err != nil {
		return nil, err
	}
	location.RawQuery = query.Encode()
	return logStream{&genericrest.LocationStreamer{
		Location: location, Transport: e.registry.config.Nodes, ContentType: "text/plain", Flush: options.Follow,
		ResponseChecker: genericrest.NewGenericHttpResponseChecker(schema.GroupResource{Resource: "pods/log"}, name),
		RedirectChecker: genericrest.PreventRedirects,
	}}, nil
}

// A streamEndpoint joins a client's upgraded connection to a pod's node. T is
// the type of its options.
type streamEndpoint[T any] struct {
	registry *Registry
	connect  func(ctx context.Context, pod string, options *T, responder rest.Responder) (http.Handler, error)
}

func (streamEndpoint[T]) New() runtime.Object { return any(new(T)).(runtime.Object) }

func (streamEndpoint[T]) Destroy() {}

func (streamEndpoint[T]) ConnectMethods() []string { return []string{http.MethodGet, http.MethodPost} }

func (e streamEndpoint[T]) NewConnectOptions() (runtime.Object, bool, string) {
	return e.New(), false, ""
}

func (e streamEndpoint[T]) Connect(ctx context.Context, name string, options runtime.Object, responder rest.Responder) (http.Handler, error) {
	// A WebSocket opens with GET, but whoever may only read must not get a shell.
	asked, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return nil, err
	}
	create := *asked.(*authorizer.AttributesRecord)
	create.Verb = "create"
	if decision, _, _ := e.registry.config.Authorizer.Authorize(ctx, create); decision != authorizer.DecisionAllow {
		return nil, apierrors.NewForbidden(schema.GroupResource{Resource: "pods/" + create.Subresource}, name, errors.New(`the verb "create" is needed to open a stream`))
	}
	return e.connect(ctx, name, any(options).(*T), responder)
}

func execEndpoint(r *Registry) rest.Storage {
	return streamEndpoint[corev1.PodExecOptions]{r, func(ctx context.Context, pod string, o *corev1.PodExecOptions, responder rest.Responder) (http.Handler, error) {
		location, err := r.locateContainer(ctx, "exec", pod, o.Container)
		if err != nil {
			return nil, err
		}
		return r.terminal(location, o.Command, translator.Options{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY}, responder), nil
	}}
}

func attachEndpoint(r *Registry) rest.Storage {
	return streamEndpoint[corev1.PodAttachOptions]{r, func(ctx context.Context, pod string, o *corev1.PodAttachOptions, responder rest.Responder) (http.Handler, error) {
		location, err := r.locateContainer(ctx, "attach", pod, o.Container)
		if err != nil {
			return nil, err
		}
		return r.terminal(location, nil, translator.Options{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY}, responder), nil
	}}
}

func portForwardEndpoint(r *Registry) rest.Storage {
	return streamEndpoint[corev1.PodPortForwardOptions]{r, func(ctx context.Context, pod string, o *corev1.PodPortForwardOptions, responder rest.Responder) (http.Handler, error) {
		location, _, err := r.locate(ctx, "portForward", pod)
		if err != nil {
			return nil, err
		}
		if len(o.Ports) > 0 {
			ports := joinEach(o.Ports, func(port int32) string { return strconv.Itoa(int(port)) })
			location.RawQuery = url.Values{corev1.PortHeader: {ports}}.Encode()
		}
		direct := r.upgrade(location, responder)
		return translator.NewTranslatingHandler(direct, translator.NewTunnelingHandler(direct), wsstream.IsWebSocketRequestWithTunnelingProtocol), nil
	}}
}

// terminal relays a process's standard streams, turning WebSocket into SPDY.
func (r *Registry) terminal(location *url.URL, command []string, streams translator.Options, responder rest.Responder) http.Handler {
	query := url.Values{corev1.ExecCommandParam: command}
	for name, wanted := range map[string]bool{
		corev1.ExecStdinParam: streams.Stdin, corev1.ExecStdoutParam: streams.Stdout, corev1.ExecStderrParam: streams.Stderr, corev1.ExecTTYParam: streams.Tty,
	} {
		if wanted {
			query.Set(name, "1")
		}
	}
	location.RawQuery = query.Encode()
	translated := translator.NewStreamTranslatorHandler(location, r.config.Nodes, 0, streams)
	return translator.NewTranslatingHandler(r.upgrade(location, responder), translated, wsstream.IsWebSocketRequestWithStreamCloseProtocol)
}

func (r *Registry) upgrade(location *url.URL, responder rest.Responder) http.Handler {
	return proxy.NewUpgradeAwareHandler(location, r.config.Nodes, false, true, proxy.NewErrorResponder(responder))
}
