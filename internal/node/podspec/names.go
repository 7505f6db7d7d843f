package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/resolvconf"
)

// Hosts returns the pod's /etc/hosts.
func Hosts(pod *corev1.Pod, node Node) []byte {
	hosts := []byte("# Kubernetes-managed hosts file (host network).\n" + strings.TrimRight(node.Hosts, "\n") + "\n")
	if !pod.Spec.HostNetwork {
		hosts = []byte("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
		short, full := hostnames(pod, node)
		for _, address := range pod.Status.PodIPs {
			hosts = fmt.Appendf(hosts, "%s\t%s\n", address.IP, strings.TrimSpace(full+"\t"+short))
		}
	}
	for _, alias := range pod.Spec.HostAliases {
		hosts = fmt.Appendf(hosts, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return hosts
}

// ParseResolver reads the text of a resolv.conf.
func ParseResolver(text string) *cri.DNSConfig {
	config := resolvconf.Parse(text)
	return &cri.DNSConfig{Servers: config.Servers, Searches: config.Searches, Options: config.Options}
}

// resolver applies the pod's dnsPolicy and dnsConfig.
func resolver(pod *corev1.Pod, node Node) *cri.DNSConfig {
	config := &cri.DNSConfig{}
	switch policy := pod.Spec.DNSPolicy; {
	case policy == corev1.DNSNone:
	case policy == corev1.DNSDefault, policy == corev1.DNSClusterFirst && pod.Spec.HostNetwork:
		config.Servers = slices.Clone(node.Resolver.GetServers())
		config.Searches = slices.Clone(node.Resolver.GetSearches())
		config.Options = slices.Clone(node.Resolver.GetOptions())
	default:
		domain := node.ClusterDomain
		for _, server := range node.ClusterDNS {
			config.Servers = append(config.Servers, server.String())
		}
		config.Searches = appendNew([]string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}, node.Resolver.GetSearches())
		config.Options = []string{"ndots:5"}
	}
	extra := pod.Spec.DNSConfig
	if extra == nil {
		return config
	}
	config.Servers = appendNew(config.Servers, extra.Nameservers)
	config.Searches = appendNew(config.Searches, extra.Searches)
	for _, option := range extra.Options {
		config.Options = slices.DeleteFunc(config.Options, func(old string) bool { return strings.Split(old, ":")[0] == option.Name })
		text := option.Name
		if option.Value != nil {
			text += ":" + *option.Value
		}
		config.Options = append(config.Options, text)
	}
	return config
}

func appendNew(list, more []string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
