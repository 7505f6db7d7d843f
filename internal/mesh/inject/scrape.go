package inject

import (
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/statusport"
)

const (
	scrapeAnnotation = "prometheus.io/scrape"
	portAnnotation   = "prometheus.io/port"
	pathAnnotation   = "prometheus.io/path"
)

// moveScrape sends Prometheus to the sidecar, which adds the application's metrics to its own.
func (in *injection) moveScrape(proxy *corev1.Container) {
	a := in.pod.Annotations
	own := statusport.Scrape{Scrape: a[scrapeAnnotation], Port: a[portAnnotation], Path: a[pathAnnotation]}
	_, notPort := strconv.ParseUint(own.Port, 10, 16)
	if !in.merge || in.statusPort == 0 || own.Scrape == "false" || a["prometheus.io/scheme"] == "https" ||
		own != (statusport.Scrape{}) && notPort != nil || own.Port == fmt.Sprint(in.statusPort) {
		return
	}
	proxy.Env = append(proxy.Env, verbatim(statusport.ScrapeVariable, encode(own)))
	a[scrapeAnnotation], a[portAnnotation], a[pathAnnotation] = "true", fmt.Sprint(in.statusPort), route.MetricsPath
}

func restoreScrape(pod *corev1.Pod, proxy *corev1.Container) {
	var own statusport.Scrape
	if json.Unmarshal([]byte(variable(proxy, statusport.ScrapeVariable)), &own) != nil || pod.Annotations[pathAnnotation] != route.MetricsPath {
		return
	}
	for key, value := range map[string]string{scrapeAnnotation: own.Scrape, portAnnotation: own.Port, pathAnnotation: own.Path} {
		if pod.Annotations[key] = value; value == "" {
			delete(pod.Annotations, key)
		}
	}
}
