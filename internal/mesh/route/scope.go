package route

import (
	"net/netip"
	"slices"
	"strings"
)

// A Scope is what a sidecar is told beside its routes, of which it has a Config
// for each Service. The zero value reaches everything.
type Scope struct {
	// Hosts, if Restricted is set, are all that the sidecar knows of.
	Hosts      []ScopeHost `json:"hosts,omitempty"`
	Restricted bool        `json:"restricted,omitempty"`
	// RegistryOnly refuses connections to all but those hosts, and Ranges.
	RegistryOnly bool         `json:"registryOnly,omitempty"`
	Ranges       []ScopeRange `json:"ranges,omitempty"`
	// ClosedPorts are the pod's own, on which nothing is admitted.
	ClosedPorts []uint16  `json:"closedPorts,omitempty"`
	Telemetry   Telemetry `json:"telemetry,omitzero"`
}

// A ScopeHost stands for some hosts. Its namespace may be "*", its host may start with "*", and port 0 is any.
type ScopeHost struct {
	Namespace string `json:"namespace"`
	Host      string `json:"host"`
	Port      uint16 `json:"port,omitempty"`
}

// A ScopeRange is one port of a ServiceEntry's range of addresses.
type ScopeRange struct {
	Prefix netip.Prefix `json:"prefix"`
	Port   uint16       `json:"port"`
}

// Has reports whether a host of a namespace is known, or any under its wildcard. Port 0 is any.
func (s *Scope) Has(namespace, host string, port uint16) bool {
	return !s.Restricted || slices.ContainsFunc(s.Hosts, func(h ScopeHost) bool {
		return (h.Namespace == "*" || h.Namespace == namespace) && (Covers(h.Host, host) || Covers(host, h.Host)) && (h.Port == 0 || port == 0 || h.Port == port)
	})
}

// Covers reports whether every host that name stands for is one that pattern does.
func Covers(pattern, name string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == name || wild && strings.HasSuffix(name, suffix)
}

// Exported reports whether a namespace sees an object of another, or of its own, by that object's exportTo.
func Exported(exportTo []string, from, to string) bool {
	return len(exportTo) == 0 || slices.ContainsFunc(exportTo, func(name string) bool { return name == "*" || name == to || name == "." && from == to })
}
