package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// gcPercent lets the heap grow to three times what is live, which takes the
	// collector out of the profile of a busy server.
	gcPercent = 200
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
	debug.SetGCPercent(gcPercent)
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

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
