// Package unmetered keeps upstream's work queues from having metrics, for which
// each of them would wake an idle server twice a second.
//
// The first provider that is set stays. This is a package of its own so that it is
// initialised before the one that would set another.
package unmetered

import (
	_ "unsafe" // for linkname

	"k8s.io/client-go/util/workqueue"
)

// Only this very value, which client-go does not export, stops the timers.
//
//go:linkname noMetrics k8s.io/client-go/util/workqueue.globalMetricsProvider
var noMetrics workqueue.MetricsProvider

func init() { workqueue.SetProvider(noMetrics) }
