package stats

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"cluster.local/proa/internal/node/podspec"
)

// A page is the metrics of one scrape, under the names that the kubelet gives them.
type page struct {
	samples []prometheus.Metric
	more    []prometheus.Collector
}

// Describe promises nothing, since a page is collected once.
func (p *page) Describe(chan<- *prometheus.Desc) {}

func (p *page) Collect(out chan<- prometheus.Metric) {
	for _, sample := range p.samples {
		out <- sample
	}
}

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(append(p.more, p)...)
	// A name may be had by two pods, or two runs, for a moment.
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// add adds a counter if the name ends in _total, and otherwise a gauge.
func (p *page) add(name string, of prometheus.Labels, value float64, at time.Time) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	sample, err := prometheus.NewConstMetric(prometheus.NewDesc(name, strings.ReplaceAll(name, "_", " "), nil, of), kind, value)
	if err != nil {
		return // a label that is not text
	}
	if !at.IsZero() {
		sample = prometheus.NewMetricWithTimestamp(at, sample)
	}
	p.samples = append(p.samples, sample)
}

// addKnown adds those of the values that were measured.
func (p *page) addKnown(of prometheus.Labels, values map[string]*uint64) {
	for name, value := range values {
		if value != nil {
			p.add(name, of, float64(*value), time.Time{})
		}
	}
}

func (p *page) addUsage(prefix string, of prometheus.Labels, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) {
	p.add(prefix+"_cpu_usage_seconds_total", of, float64(*cpu.UsageCoreNanoSeconds)/1e9, cpu.Time.Time)
	p.add(prefix+"_memory_working_set_bytes", of, float64(*memory.WorkingSetBytes), memory.Time.Time)
}

func (p *page) addStart(of prometheus.Labels, c statsapi.ContainerStats) {
	if !c.StartTime.IsZero() {
		p.add("container_start_time_seconds", of, float64(c.StartTime.Unix()), time.Time{})
	}
}

// addClaims adds the pod's claims that no pod before it has.
func (p *page) addClaims(ctx context.Context, pod Pod, seen map[statsapi.PVCReference]bool) {
	for _, v := range pod.External(ctx, pod.Pod) {
		if v.PVCRef == nil || seen[*v.PVCRef] {
			continue
		}
		seen[*v.PVCRef] = true
		const prefix = "kubelet_volume_stats_"
		p.addKnown(prometheus.Labels{"namespace": v.PVCRef.Namespace, "persistentvolumeclaim": v.PVCRef.Name}, map[string]*uint64{
			prefix + "capacity_bytes": v.CapacityBytes, prefix + "available_bytes": v.AvailableBytes, prefix + "used_bytes": v.UsedBytes,
			prefix + "inodes": v.Inodes, prefix + "inodes_free": v.InodesFree, prefix + "inodes_used": v.InodesUsed,
		})
	}
}

func nodeMetrics(ctx context.Context, node string, pods []Pod) *page {
	p := &page{more: []prometheus.Collector{collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})}}
	running, states := 0, map[string]float64{"running": 0, "exited": 0}
	claims := map[statsapi.PVCReference]bool{}
	for _, pod := range pods {
		p.addClaims(ctx, pod, claims)
		before := states["running"]
		for _, status := range podspec.Statuses(pod.Pod) {
			if status.State.Running != nil {
				states["running"]++
			} else if status.State.Terminated != nil {
				states["exited"]++
			}
		}
		if states["running"] > before {
			running++
		}
	}
	p.add("kubelet_node_name", prometheus.Labels{"node": node}, 1, time.Time{})
	p.add("kubelet_running_pods", nil, float64(running), time.Time{})
	for state, count := range states {
		p.add("kubelet_running_containers", prometheus.Labels{"container_state": state}, count, time.Time{})
	}
	return p
}

func resourceMetrics(summary *statsapi.Summary) *page {
	p := &page{}
	p.add("resource_scrape_error", nil, 0, time.Time{}) // a failure is answered with an error instead
	p.addUsage("node", nil, summary.Node.CPU, summary.Node.Memory)
	for _, pod := range summary.Pods {
		p.addUsage("pod", prometheus.Labels{"namespace": pod.PodRef.Namespace, "pod": pod.PodRef.Name}, pod.CPU, pod.Memory)
		for _, c := range pod.Containers {
			of := prometheus.Labels{"namespace": pod.PodRef.Namespace, "pod": pod.PodRef.Name, "container": c.Name}
			p.addUsage("container", of, c.CPU, c.Memory)
			p.addStart(of, c)
		}
	}
	return p
}

// containerMetrics has cAdvisor's names. As there, a pod as a whole is a
// container with no name.
func containerMetrics(summary *statsapi.Summary, pods []Pod) *page {
	p, specs := &page{}, map[string]*corev1.Pod{}
	for _, pod := range pods {
		specs[string(pod.UID)] = pod.Pod
	}
	machine := summary.Node.Memory
	p.add("machine_cpu_cores", nil, float64(runtime.NumCPU()), time.Time{})
	p.add("machine_memory_bytes", nil, float64(*machine.AvailableBytes+*machine.WorkingSetBytes), time.Time{})
	cgroup := func(of prometheus.Labels, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) {
		p.addUsage("container", of, cpu, memory)
		p.addKnown(of, map[string]*uint64{"container_memory_usage_bytes": memory.UsageBytes, "container_memory_rss": memory.RSSBytes})
	}
	blank := labels.Set{"id": "/", "namespace": "", "pod": "", "container": "", "image": "", "name": ""}
	with := func(base, more labels.Set) prometheus.Labels { return prometheus.Labels(labels.Merge(base, more)) }
	cgroup(with(blank, nil), summary.Node.CPU, machine)
	for _, pod := range summary.Pods {
		spec := specs[pod.PodRef.UID]
		if spec == nil {
			continue
		}
		whole := labels.Merge(blank, labels.Set{"id": "/kubepods/pod" + pod.PodRef.UID, "namespace": pod.PodRef.Namespace, "pod": pod.PodRef.Name})
		cgroup(with(whole, nil), pod.CPU, pod.Memory)
		if pod.ProcessStats != nil {
			p.addKnown(with(whole, nil), map[string]*uint64{"container_processes": pod.ProcessStats.ProcessCount})
		}
		if pod.Network != nil {
			for _, link := range pod.Network.Interfaces {
				p.addKnown(with(whole, labels.Set{"interface": link.Name}), map[string]*uint64{
					"container_network_receive_bytes_total": link.RxBytes, "container_network_receive_errors_total": link.RxErrors,
					"container_network_transmit_bytes_total": link.TxBytes, "container_network_transmit_errors_total": link.TxErrors,
				})
			}
		}
		statuses := map[string]corev1.ContainerStatus{}
		for _, status := range podspec.Statuses(spec) {
			statuses[status.Name] = status
		}
		for _, c := range pod.Containers {
			status := statuses[c.Name]
			_, id, _ := strings.Cut(status.ContainerID, "://")
			of := with(whole, labels.Set{"id": whole["id"] + "/" + id, "container": c.Name, "image": status.Image, "name": id})
			cgroup(of, c.CPU, c.Memory)
			p.addStart(of, c)
			p.add("container_fs_usage_bytes", of, float64(*c.Rootfs.UsedBytes), time.Time{})
			if status.Resources != nil {
				size := podspec.Cgroup(*status.Resources)
				p.add("container_spec_memory_limit_bytes", of, float64(size.MemoryLimitInBytes), time.Time{})
				p.add("container_spec_cpu_shares", of, float64(size.CpuShares), time.Time{})
				if size.CpuQuota > 0 {
					p.add("container_spec_cpu_quota", of, float64(size.CpuQuota), time.Time{})
					p.add("container_spec_cpu_period", of, float64(size.CpuPeriod), time.Time{})
				}
			}
		}
	}
	return p
}
