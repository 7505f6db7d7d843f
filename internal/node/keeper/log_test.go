package keeper

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestRecordsSpellTheStreamHoweverItIsCut(t *testing.T) {
	now := time.Date(2025, 1, 2, 3, 4, 5, 0, time.UTC)
	rapid.Check(t, func(t *rapid.T) {
		chunks := rapid.SliceOfN(rapid.SampledFrom([]string{"\n", "a", "b\nc", "\r\n\n", strings.Repeat("x", maxLine-1), strings.Repeat("y", 2*maxLine)}), 0, 8).Draw(t, "chunks")
		e := lineEncoder{stream: "stdout"}
		var log []byte
		for _, chunk := range chunks {
			log = append(log, e.encode(now, []byte(chunk))...)
		}
		var got strings.Builder
		for record := range strings.Lines(string(append(log, e.flush(now)...))) {
			tag, text, _ := strings.Cut(strings.TrimPrefix(record, "2025-01-02T03:04:05.000000000Z stdout "), " ")
			if tag != "F" && tag != "P" || len(text) > maxLine+1 {
				t.Fatalf("bad record %.60q of %d bytes", record, len(record))
			}
			if tag == "P" {
				text = strings.TrimSuffix(text, "\n")
			}
			got.WriteString(text)
		}
		if got.String() != strings.Join(chunks, "") {
			t.Fatalf("the records spell %.60q", got.String())
		}
	})
}
