package api

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

func BenchmarkStart(b *testing.B) {
	kept := b.TempDir()
	must(startServer(kept))(b).stop()
	for name, dir := range map[string]func() string{"fresh": b.TempDir, "again": func() string { return kept }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				server := must(startServer(dir()))(b)
				b.StopTimer()
				server.stop()
				b.StartTimer()
			}
		})
	}
}

func BenchmarkRequest(b *testing.B) {
	inProcess := kubernetes.NewForConfigOrDie(shared.ClientConfig("admin", "system:masters"))
	for transport, client := range map[string]kubernetes.Interface{"tls": shared.admin, "in-process": inProcess} {
		ns, ctx, core := newNamespace(b), b.Context(), client.CoreV1()
		pod := must(core.Pods(ns).Create(ctx, newPod("app"), metav1.CreateOptions{}))(b)
		run := func(name string, request func(n int) error) {
			b.Run(transport+"/"+name, func(b *testing.B) {
				for n := 0; b.Loop(); n++ {
					succeed(b, request(n))
				}
			})
		}
		run("list-pods", func(int) error {
			_, err := core.Pods(ns).List(ctx, metav1.ListOptions{})
			return err
		})
		run("update-pod-status", func(n int) (err error) {
			pod.Status.Message = fmt.Sprint(n)
			pod, err = core.Pods(ns).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			return err
		})
		run("patch-pod-status", func(n int) error {
			_, err := core.Pods(ns).Patch(ctx, "app", types.StrategicMergePatchType, fmt.Appendf(nil, `{"status":{"reason":"%d"}}`, n), metav1.PatchOptions{}, "status")
			return err
		})
		run("create-pod", func(int) error {
			_, err := core.Pods(ns).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "p-"}, Spec: newPod("").Spec}, metav1.CreateOptions{})
			return err
		})
		createMap := func(int) error {
			_, err := core.ConfigMaps(ns).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c-"}}, metav1.CreateOptions{})
			return err
		}
		run("create-configmap", createMap)
		w := must(core.ConfigMaps(ns).Watch(ctx, metav1.ListOptions{ResourceVersion: must(core.Pods(ns).List(ctx, metav1.ListOptions{Limit: 1}))(b).ResourceVersion}))(b)
		run("create-and-watch", func(n int) error {
			err := createMap(n)
			if err == nil {
				<-w.ResultChan()
			}
			return err
		})
		w.Stop()
	}
}
