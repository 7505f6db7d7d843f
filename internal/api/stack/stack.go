// Package stack spares a write the cost of growing its stack by stages.
//
// k8s.io/apiserver does each write on a new goroutine. Its stack doubles several
// times on the way down, and each time every frame on it is looked up and moved.
package stack

// Reserve grows the caller's stack to what a write needs, while few frames are on it.
//
//go:noinline
func Reserve() {
	var room [20 << 10]byte
	hold(&room)
}

//go:noinline
func hold(*[20 << 10]byte) {}
