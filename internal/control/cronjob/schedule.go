package cronjob

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // so that a zone means the same on every server

	"github.com/robfig/cron/v3"
)

// A schedule is a cron expression in a time zone.
//
// One that names its hours follows the clock on the wall: a time that a clock
// change repeats is due the first time round, and one that it skips is due at
// the change. One that runs every hour simply goes on.
type schedule struct {
	cron.Schedule
	zone *time.Location
}

func parseSchedule(expression string, zoneName *string) (s schedule, err error) {
	if strings.Contains(expression, "TZ=") {
		return s, errors.New("name the time zone in spec.timeZone, not in the schedule")
	}
	s.zone = time.Local
	if zoneName != nil {
		if s.zone, err = time.LoadLocation(*zoneName); err != nil {
			return s, err
		}
	}
	s.Schedule, err = cron.ParseStandard(expression)
	return s, err
}

// next returns the first due time after the given one, or zero if none ever comes.
func (s schedule) next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if fields, ok := s.Schedule.(*cron.SpecSchedule); !ok || fields.Hour&everyHour == everyHour {
		return s.Next(after.In(s.zone))
	}
	for wall := s.Next(s.wallClock(after)); !wall.IsZero(); wall = s.Next(wall) {
		if due := s.instant(wall); due.After(after) {
			return due
		}
	}
	return time.Time{}
}

// latest returns the last due time that is after since and not after now, or zero.
func (s schedule) latest(since, now time.Time) (last time.Time) {
	if every, ok := s.Schedule.(cron.ConstantDelaySchedule); ok {
		if elapsed := now.Sub(since).Truncate(every.Delay); elapsed > 0 {
			return since.Add(elapsed)
		}
		return time.Time{}
	}
	// Look back ever further, so that a long outage takes few steps.
	for from, window := now, time.Minute; last.IsZero() && from.After(since); window *= 2 {
		from = from.Add(-min(window, from.Sub(since)))
		for due := s.next(from); !due.IsZero() && !due.After(now); due = s.next(due) {
			last = due
		}
	}
	return last
}

// wallClock returns what the zone's clocks show at t, labelled as UTC.
func (s schedule) wallClock(t time.Time) time.Time { return t.UTC().Add(s.offset(t)) }

func (s schedule) offset(t time.Time) time.Duration {
	_, seconds := t.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// instant returns when the zone's clocks first show wall, or jump over it.
func (s schedule) instant(wall time.Time) time.Time {
	const day = 24 * time.Hour
	byOldOffset, byNewOffset := wall.Add(-s.offset(wall.Add(-day))), wall.Add(-s.offset(wall.Add(day)))
	for _, t := range []time.Time{byOldOffset, byNewOffset} {
		if s.wallClock(t).Equal(wall) {
			return t
		}
	}
	change, _ := byOldOffset.In(s.zone).ZoneBounds()
	return change
}
