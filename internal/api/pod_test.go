package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"cluster.local/proa/internal/pki"
)

func TestPodIsAdmittedBoundAndDeletedGracefully(t *testing.T) {
	ctx, pods := t.Context(), shared.admin.CoreV1().Pods(newNamespace(t))
	pod := must(pods.Create(ctx, newPod("app"), metav1.CreateOptions{}))(t)
	if pod.Status.Phase != corev1.PodPending || pod.Status.QOSClass != corev1.PodQOSBestEffort || pod.Spec.ServiceAccountName != "default" ||
		!strings.HasPrefix(pod.Spec.Containers[0].VolumeMounts[0].Name, "kube-api-access-") {
		t.Fatalf("got %+v", pod)
	}

	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "app", UID: "another"}, Target: corev1.ObjectReference{Name: "node"}}
	refused(t, pods.Bind(ctx, binding, metav1.CreateOptions{}), "Precondition failed")
	binding.UID = pod.UID
	succeed(t, pods.Bind(ctx, binding, metav1.CreateOptions{}))
	refused(t, pods.Bind(ctx, binding, metav1.CreateOptions{}), "already assigned")
	if on := must(pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=node"}))(t); len(on.Items) != 1 {
		t.Errorf("the node has %d pods", len(on.Items))
	}

	must(pods.Patch(ctx, "app", types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"app","image":"app:2"}]}}`), metav1.PatchOptions{}))(t)
	_, err := pods.Patch(ctx, "app", types.MergePatchType, []byte(`{"spec":{"nodeName":"elsewhere"}}`), metav1.PatchOptions{})
	refused(t, err, "pod updates may not change")

	succeed(t, pods.Delete(ctx, "app", metav1.DeleteOptions{}))
	if pod = must(pods.Get(ctx, "app", metav1.GetOptions{}))(t); *pod.DeletionGracePeriodSeconds != 30 {
		t.Errorf("the pod has %d seconds to stop", *pod.DeletionGracePeriodSeconds)
	}
	succeed(t, pods.Delete(ctx, "app", *metav1.NewDeleteOptions(0)))
	if _, err := pods.Get(ctx, "app", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("after the final delete: %v", err)
	}
}

func TestPodWaitsOnlyForTheDefaultAccount(t *testing.T) {
	ns, ctx, core := newNamespace(t), t.Context(), shared.admin.CoreV1()
	pod := newPod("app")
	pod.Spec.ServiceAccountName = "absent"
	_, err := core.Pods(ns).Create(ctx, pod, metav1.CreateOptions{})
	refused(t, err, `serviceaccounts "absent" not found`)

	succeed(t, core.ServiceAccounts(ns).Delete(ctx, "default", metav1.DeleteOptions{}))
	created := make(chan error)
	go func() {
		_, err := core.Pods(ns).Create(ctx, newPod("app"), metav1.CreateOptions{})
		created <- err
	}()
	must(core.ServiceAccounts(ns).Create(ctx, &corev1.ServiceAccount{ObjectMeta: named("default")}, metav1.CreateOptions{}))(t)
	succeed(t, <-created)
}

// echoNode answers every request for a log or a command with the request's URL.
func echoNode(w http.ResponseWriter, req *http.Request) {
	if !httpstream.IsUpgradeRequest(req) {
		fmt.Fprint(w, req.URL)
		return
	}
	if _, err := httpstream.Handshake(req, w, []string{"v4.channel.k8s.io"}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, req, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeStdout {
				fmt.Fprint(stream, req.URL)
			}
			stream.Close()
		}()
		return nil
	})
	if conn != nil {
		<-conn.CloseChan()
	}
}

// podOnNode starts a node with a certificate from ca, and puts the pod "app" on it.
func podOnNode(t *testing.T, ca *pki.Authority) (namespace string) {
	ns, core := newNamespace(t), shared.admin.CoreV1()
	certificate := must(ca.Issue(pki.Subject{Name: "node", IPs: []netip.Addr{netip.MustParseAddr("127.0.0.1")}}))(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(echoNode))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: shared.config.CA.Pool()}
	server.StartTLS()
	t.Cleanup(server.Close)
	node := &corev1.Node{ObjectMeta: named(ns)}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	must(core.Nodes().Create(t.Context(), node, metav1.CreateOptions{}))(t)
	pod := newPod("app")
	pod.Spec.NodeName = ns
	must(core.Pods(ns).Create(t.Context(), pod, metav1.CreateOptions{}))(t)
	return ns
}

func TestLogsComeFromATrustedNode(t *testing.T) {
	ns, ctx := podOnNode(t, shared.config.CA), t.Context()
	pods := shared.admin.CoreV1().Pods(ns)
	stream := must(pods.GetLogs("app", &corev1.PodLogOptions{Follow: true, TailLines: new(int64(3))}).Stream(ctx))(t)
	defer stream.Close()
	if got, want := string(must(io.ReadAll(stream))(t)), "/containerLogs/"+ns+"/app/app?follow=true&tailLines=3"; got != want {
		t.Errorf("the node was asked for %s, want %s", got, want)
	}
	refused(t, pods.GetLogs("app", &corev1.PodLogOptions{Container: "../x"}).Do(ctx).Error(), "not valid for pod")

	untrusted := podOnNode(t, must(pki.LoadOrCreateAuthority(t.TempDir(), "other"))(t))
	refused(t, shared.admin.CoreV1().Pods(untrusted).GetLogs("app", &corev1.PodLogOptions{}).Do(ctx).Error(), "unknown authority")
}

func TestExecReachesTheNodeOverBothProtocols(t *testing.T) {
	ns := podOnNode(t, shared.config.CA)
	url := shared.admin.CoreV1().RESTClient().Post().Namespace(ns).Resource("pods").Name("app").SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Command: []string{"echo", "a b"}, Stdout: true}, scheme.ParameterCodec).URL()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for name, executor := range map[string]remotecommand.Executor{
		"SPDY":      must(remotecommand.NewSPDYExecutor(shared.adminConfig(), http.MethodPost, url))(t),
		"WebSocket": must(remotecommand.NewWebSocketExecutor(shared.adminConfig(), http.MethodGet, url.String()))(t),
	} {
		var out bytes.Buffer
		succeed(t, executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out}))
		if want := "/exec/" + ns + "/app/app?command=echo&command=a+b&output=1"; out.String() != want {
			t.Errorf("%s: the node was asked for %s, want %s", name, &out, want)
		}
	}
	// This user may get everything, and create only a few kinds.
	reader := must(remotecommand.NewWebSocketExecutor(shared.certified(shared.config.CA, "system:kube-controller-manager"), http.MethodGet, url.String()))(t)
	refused(t, reader.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: io.Discard}), `"create" is needed`)
}

func TestUnsupportedSecurityRulesRefusePods(t *testing.T) {
	ctx, core := t.Context(), shared.admin.CoreV1()
	annotated := newNamespace(t)
	must(core.ServiceAccounts(annotated).Patch(ctx, "default", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"kubernetes.io/enforce-mountable-secrets":"true"}}}`), metav1.PatchOptions{}))(t)
	_, err := core.Pods(annotated).Create(ctx, newPod("app"), metav1.CreateOptions{})
	refused(t, err, "proa cannot enforce")
}
