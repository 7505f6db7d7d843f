package dashboard

import (
	"encoding/json"
	"testing"
)

// A pod writes its own metrics, and whatever is kept of them must go into JSON.
func FuzzMetrics(f *testing.F) {
	f.Add(requestsMetric + `{source_workload="a\"b",response_code="200"} 7` + "\n" + sentMetric + "{} NaN\n")
	f.Fuzz(func(t *testing.T, text string) {
		samples, _ := parse([]byte(text))
		for _, s := range samples {
			if _, err := json.Marshal(s.value); err != nil {
				t.Fatal(err)
			}
		}
	})
}
