package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	smallHeap, mostGarbage = 48 << 20, 384 << 20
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
	debug.SetGCPercent(200) // for the start
	go func() {
		for time.Sleep(time.Second); ; awaitCollection() {
			debug.SetGCPercent(gcPercent(read("/gc/heap/live:bytes")))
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

// gcPercent says how far a heap may grow between collections. A small one may double:
// any more, and what a burst of pods leaves behind is spread over pages that cannot be
// given back. A larger one is a busy server's, and growing further takes the collector
// out of its profile. For the largest, memory is the scarcer thing.
func gcPercent(live uint64) int {
	if live <= smallHeap {
		return 100
	}
	return int(min(100*live/smallHeap, max(50, 100*mostGarbage/live)))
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
