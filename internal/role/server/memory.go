package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// A small heap may grow to twice what is live: any more, and what a burst of pods
	// leaves behind is spread over pages that cannot be given back. A large one is
	// a busy server's, and growing further takes the collector out of its profile.
	largeHeap                  = 48 << 20
	smallPercent, largePercent = 100, 300
	// quiet is how long the server must allocate less than quietBytes to count as at rest.
	quiet      = 3 * time.Second
	quietBytes = 2 << 20
	// burstBytes is how much must have been allocated for a release to be worth its collection.
	burstBytes = 16 << 20
)

// tuneMemory trades memory for speed while the server is busy, and gives the
// memory back when it has come to rest. Only a collection starts its timer, so an
// idle server has none. GOGC, if set, is left to decide.
func tuneMemory() {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(2 * smallPercent) // for the start
	go func() {
		for time.Sleep(time.Second); ; awaitCollection() {
			percent := smallPercent
			if read("/gc/heap/live:bytes") > largeHeap {
				percent = largePercent
			}
			debug.SetGCPercent(percent)
		}
	}()
	go func() {
		for released := uint64(0); ; {
			awaitCollection()
			// The runtime also collects every two minutes when nothing has happened.
			if allocated()-released > burstBytes {
				awaitRest()
				debug.FreeOSMemory()
				released = allocated()
			}
		}
	}()
}

func awaitCollection() {
	collected := make(chan struct{})
	runtime.AddCleanup(new([32]byte), func(done chan struct{}) { close(done) }, collected)
	<-collected
}

func awaitRest() {
	for {
		before := allocated()
		if time.Sleep(quiet); allocated()-before < quietBytes {
			return
		}
	}
}

func allocated() uint64 { return read("/gc/heap/allocs:bytes") }

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
