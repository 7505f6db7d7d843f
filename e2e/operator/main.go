// Operator is an ordinary controller-runtime operator, which `make clients` runs
// against proa. It keeps a ConfigMap for each Greeting.
//
//	operator NAME PORT CERTDIR
//
// Every copy serves the webhooks, on 127.0.0.1:PORT with tls.crt and tls.key from
// CERTDIR. Only the leader reconciles, and it signs its work with NAME.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 3 {
		return errors.New("usage: operator NAME PORT CERTDIR")
	}
	port, err := strconv.Atoi(args[1])
	if err != nil {
		return fmt.Errorf("read the port: %w", err)
	}
	m, err := newManager(webhook.Options{Host: "127.0.0.1", Port: port, CertDir: args[2]})
	if err != nil {
		return err
	}
	if err := builder.WebhookManagedBy(m, &Greeting{}).WithDefaulter(rules{}).WithValidator(rules{}).Complete(); err != nil {
		return err
	}
	r := reconciler{name: args[0], client: m.GetClient(), events: m.GetEventRecorder("greeter")}
	if err := builder.ControllerManagedBy(m).For(&Greeting{}).Owns(&corev1.ConfigMap{}).Complete(r); err != nil {
		return err
	}
	return m.Start(signals.SetupSignalHandler())
}

func newManager(hooks webhook.Options) (manager.Manager, error) {
	cluster, err := config.GetConfig()
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &Greeting{}, &GreetingList{})
	metav1.AddToGroupVersion(scheme, version)
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return manager.New(cluster, manager.Options{
		Scheme:                  scheme,
		Metrics:                 metrics.Options{BindAddress: "0"},
		WebhookServer:           webhook.NewServer(hooks),
		LeaderElection:          true,
		LeaderElectionID:        "greeter",
		LeaderElectionNamespace: metav1.NamespaceDefault,
		LeaseDuration:           new(10 * time.Second),
		RenewDeadline:           new(8 * time.Second),
		RetryPeriod:             new(500 * time.Millisecond),
	})
}
