package kinds

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
)

// addPodOptions teaches the scheme to read the query strings of streams and proxies.
func addPodOptions(scheme *runtime.Scheme) error {
	return errors.Join(
		addQuery(scheme, func(q *query, o *corev1.PodProxyOptions) { o.Path = q.Get("path") }),
		addQuery(scheme, func(q *query, o *corev1.NodeProxyOptions) { o.Path = q.Get("path") }),
		addQuery(scheme, func(q *query, o *corev1.ServiceProxyOptions) { o.Path = q.Get("path") }),
		addQuery(scheme, func(q *query, o *corev1.PodLogOptions) {
			o.Container, o.Follow, o.Previous, o.Timestamps = q.Get("container"), q.flag("follow"), q.flag("previous"), q.flag("timestamps")
			o.SinceSeconds, o.TailLines, o.LimitBytes = q.number("sinceSeconds"), q.number("tailLines"), q.number("limitBytes")
			if since := q.Get("sinceTime"); since != "" {
				o.SinceTime = &metav1.Time{}
				q.note("sinceTime", o.SinceTime.UnmarshalQueryParameter(since))
			}
		}),
		addQuery(scheme, func(q *query, o *corev1.PodExecOptions) {
			o.Container, o.Command = q.Get("container"), q.Values["command"]
			o.Stdin, o.Stdout, o.Stderr, o.TTY = q.flag("stdin"), q.flag("stdout"), q.flag("stderr"), q.flag("tty")
		}),
		addQuery(scheme, func(q *query, o *corev1.PodAttachOptions) {
			o.Container = q.Get("container")
			o.Stdin, o.Stdout, o.Stderr, o.TTY = q.flag("stdin"), q.flag("stdout"), q.flag("stderr"), q.flag("tty")
		}),
		addQuery(scheme, func(q *query, o *corev1.PodPortForwardOptions) {
			for word := range strings.FieldsFuncSeq(strings.Join(q.Values["ports"], ","), func(r rune) bool { return r == ',' }) {
				port, err := strconv.ParseUint(word, 10, 16)
				q.note("ports", err)
				o.Ports = append(o.Ports, int32(port))
			}
		}))
}

func addQuery[T any](scheme *runtime.Scheme, read func(*query, *T)) error {
	return scheme.AddConversionFunc((*url.Values)(nil), (*T)(nil), func(in, out any, _ conversion.Scope) error {
		q := &query{Values: *in.(*url.Values)}
		read(q, out.(*T))
		return q.err
	})
}

// A query reads parameters and remembers what it could not.
type query struct {
	url.Values
	err error
}

func (q *query) note(name string, err error) {
	if err != nil {
		q.err = errors.Join(q.err, fmt.Errorf("parameter %s: %w", name, err))
	}
}

func (q *query) flag(name string) bool {
	return q.Has(name) && q.Get(name) != "0" && !strings.EqualFold(q.Get(name), "false")
}

func (q *query) number(name string) *int64 {
	if !q.Has(name) {
		return nil
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	q.note(name, err)
	return &n
}
