// Package version names this build.
package version

import "runtime/debug"

// Kubernetes is the version of the API that proa serves.
const Kubernetes = "v1.37.2+proa"

// Proa returns the version that the Go toolchain stamped on the binary.
func Proa() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
