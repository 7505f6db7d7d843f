package cronjob

import (
	"strings"
	"testing"
	"time"
)

func TestClockChanges(t *testing.T) {
	for name, c := range map[string]struct{ expression, zone, from, want string }{
		"skipped, in the west":  {"30 2 * * *", "America/New_York", "2026-03-07T12:00:00Z", "08 03:00 EDT, 09 02:30 EDT, 10 02:30 EDT"},
		"skipped, in the east":  {"0,30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "29 03:00 CEST, 30 02:00 CEST, 30 02:30 CEST"},
		"repeated, in the west": {"30 1 * * *", "America/New_York", "2026-10-31T12:00:00Z", "01 01:30 EDT, 02 01:30 EST, 03 01:30 EST"},
		"repeated, in the east": {"30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "25 02:30 CEST, 26 02:30 CET, 27 02:30 CET"},
		"hourly goes on":        {"30 * * * *", "Europe/Berlin", "2026-10-25T00:00:00Z", "25 02:30 CEST, 25 02:30 CET, 25 03:30 CET"},
		"skipped midnight":      {"@daily", "America/Santiago", "2026-09-05T12:00:00Z", "06 01:00 -03, 07 00:00 -03, 08 00:00 -03"},
	} {
		s, err := parseSchedule(c.expression, &c.zone)
		if err != nil {
			t.Fatal(err)
		}
		at, _ := time.Parse(time.RFC3339, c.from)
		var times []string
		for range 3 {
			at = s.next(at)
			times = append(times, at.In(s.zone).Format("02 15:04 MST"))
		}
		if got := strings.Join(times, ", "); got != c.want {
			t.Errorf("%s: due %s, want %s", name, got, c.want)
		}
	}
}

func TestLatestAfterYearsAway(t *testing.T) {
	now := time.Date(2026, time.March, 2, 12, 0, 30, 0, time.UTC)
	for expression, want := range map[string]string{
		"* * * * *":   "2026-03-02 12:00:00",
		"0 9 * * 5":   "2026-02-27 09:00:00",
		"0 0 29 2 *":  "2024-02-29 00:00:00",
		"0 0 31 2 *":  "0001-01-01 00:00:00",
		"@every 720h": "2026-02-09 12:00:30",
	} {
		s, err := parseSchedule(expression, new("UTC"))
		if err != nil {
			t.Fatal(err)
		}
		if got := s.latest(now.AddDate(-4, 0, 0), now).UTC().Format(time.DateTime); got != want {
			t.Errorf("%s: last due %s, want %s", expression, got, want)
		}
	}
}
