package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/why"
)

const (
	logLines = 500
	logBytes = 1 << 20
)

// A detail is what the page shows of one object, beside its row.
type detail struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Containers  []string          `json:"containers"`
	Events      []row             `json:"events"`
}

// object serves only the kinds that the page lists: a Secret's annotations may hold its data.
func (s *server) object(r *http.Request) (d detail, err error) {
	core, apps, batch := s.client.CoreV1().RESTClient(), s.client.AppsV1().RESTClient(), s.client.BatchV1().RESTClient()
	kind, namespace := r.FormValue("kind"), r.FormValue("namespace")
	api := map[string]rest.Interface{"Pod": core, "Node": core, "Deployment": apps, "StatefulSet": apps, "DaemonSet": apps, "Job": batch, "CronJob": batch}[kind]
	if api == nil {
		return d, fmt.Errorf("the dashboard does not show the kind %q", kind)
	}
	result := api.Get().NamespaceIfScoped(namespace, kind != "Node").Resource(kind+"s").Name(r.FormValue("name")).SetHeader("Accept", runtime.ContentTypeJSON).Do(r.Context())
	var object struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Containers, InitContainers []struct{ Name string } }
	}
	text, err := result.Raw()
	if err != nil {
		return d, result.Error()
	} else if err := json.Unmarshal(text, &object); err != nil {
		return d, err
	}
	d = detail{Labels: object.Metadata.Labels, Annotations: object.Metadata.Annotations, Containers: []string{}, Events: []row{}}
	delete(d.Annotations, corev1.LastAppliedConfigAnnotation)
	for _, c := range append(object.Spec.Containers, object.Spec.InitContainers...) {
		d.Containers = append(d.Containers, c.Name)
	}
	if list, err := s.client.CoreV1().Events(namespace).List(r.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.Metadata.UID)}); err == nil {
		d.Events = latest(list.Items) // The state says if events cannot be read.
	}
	return d, nil
}

func (s *server) explain(r *http.Request) (why.Answer, error) {
	return s.why.Explain(r.Context(), r.FormValue("namespace"), r.FormValue("kind"), r.FormValue("name"))
}

func (s *server) log(r *http.Request) (string, error) {
	options := &corev1.PodLogOptions{
		Container: r.FormValue("container"), Previous: r.FormValue("previous") == "true", TailLines: new(int64(logLines)), LimitBytes: new(int64(logBytes)),
	}
	result := s.client.CoreV1().Pods(r.FormValue("namespace")).GetLogs(r.FormValue("name"), options).Do(r.Context())
	text, _ := result.Raw() // Error has the API's own words.
	return string(text), result.Error()
}
