// Package network holds a node's network, a package for each part. Its tests run
// the parts together, on several nodes and with real packets.
package network
