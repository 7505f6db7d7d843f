// Package control holds the controllers, a package for each. Its test runs those
// that share the cluster's pods and nodes together.
package control
