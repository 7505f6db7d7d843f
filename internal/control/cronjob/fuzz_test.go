package cronjob

import (
	"testing"
	"time"
)

func FuzzSchedule(f *testing.F) {
	f.Add("30 2 * * 0-6/2", uint32(0))
	f.Add("@every 90m", uint32(7_500_000))
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		s, err := parseSchedule(expression, new("Europe/Berlin"))
		if err != nil {
			return
		}
		now := time.Unix(1_767_225_600+int64(seconds%(1<<25)), 0)
		if next := s.next(now); !next.IsZero() && (!next.After(now) || !s.latest(now, next).Equal(next)) {
			t.Fatalf("after %s comes %s, and the latest by then is %s", now, next, s.latest(now, next))
		}
	})
}
