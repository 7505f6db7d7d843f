// Package trace continues W3C trace contexts, and exports spans over OTLP.
//
// Export never holds up a request: spans wait in a bounded batch, and are
// dropped when the collector is slow or away. With no span waiting, nothing runs.
package trace

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"
)

// Span is the proxy's part in one request.
type Span struct {
	Trace      [16]byte
	ID, Parent [8]byte
	Sampled    bool
	Name       string
	Start, End time.Time
	Attributes [][2]string
	Failed     bool
}

// Continue starts a span below the given traceparent, whose sampling decision
// it keeps. Without a valid one it starts a trace, sampled at that percentage.
func Continue(traceparent string, percent float64) *Span {
	s := new(Span)
	if !s.parse(traceparent) {
		*s = Span{Sampled: rand.Float64()*100 < percent}
		binary.BigEndian.PutUint64(s.Trace[:], rand.Uint64())
		binary.BigEndian.PutUint64(s.Trace[8:], rand.Uint64()|1)
	}
	binary.BigEndian.PutUint64(s.ID[:], rand.Uint64()|1)
	return s
}

func (s *Span) parse(text string) bool {
	if len(text) != 55 || text[:3] != "00-" || text[35] != '-' || text[52] != '-' {
		return false
	}
	raw, err := hex.DecodeString(text[3:35] + text[36:52] + text[53:])
	if err != nil {
		return false
	}
	s.Trace, s.Parent, s.Sampled = [16]byte(raw), [8]byte(raw[16:]), raw[24]&1 == 1
	return s.Trace != [16]byte{} && s.Parent != [8]byte{}
}

// Traceparent is the header that makes the next hop this span's child.
func (s *Span) Traceparent() string {
	flags := "-00"
	if s.Sampled {
		flags = "-01"
	}
	return "00-" + hex.EncodeToString(s.Trace[:]) + "-" + hex.EncodeToString(s.ID[:]) + flags
}
