package xds

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// maxBacklog is how many changes wait for a client before their names are merged.
const maxBacklog = 64

// A subscription is one client's interest in one type. The store's lock guards it.
//
// Most follow all of a type in the store, by delta. After their first response
// they keep no record of what was sent, only the names that have changed since.
// The others compare what the client should have with what it was sent.
type subscription struct {
	all   bool
	names []string // sorted

	held    map[string]string // versions by name; nil if it follows the store
	changed [][]string        // if it does
	// shared stands for held in one that follows all of a Source by delta. It is
	// the Source's last answer, which many clients have in common.
	shared []*xdspb.Resource
	due    bool
	owed   bool // a response, even one that says nothing

	sent, answered string // nonces
	sentAt         time.Time
	refusal        string
}

func (s *subscription) note(names []string) {
	if s.due = true; s.held != nil {
		return
	}
	if s.changed = append(s.changed, names); len(s.changed) > maxBacklog {
		s.changed = [][]string{s.changedNames()}
	}
}

func (s *subscription) changedNames() []string { return sortedSet(slices.Concat(s.changed...)) }

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// wanted returns nil for all.
func (s *subscription) wanted() []string {
	if s.all {
		return nil
	}
	return append([]string{}, s.names...)
}

// An update is what a client is to be told of a type.
type update struct {
	typeURL   string
	resources []*xdspb.Resource
	removed   []string
}

// compare returns what differs from what the client holds.
func (s *subscription) compare(current []*xdspb.Resource) (fresh []*xdspb.Resource, removed []string) {
	kept := 0
	for _, resource := range current {
		version, held := s.held[resource.Name]
		if held {
			kept++
		}
		if version != resource.Version {
			fresh = append(fresh, resource)
		}
	}
	if kept < len(s.held) {
		present := versions(current)
		for name := range s.held {
			if _, ok := present[name]; !ok {
				removed = append(removed, name)
			}
		}
	}
	return fresh, removed
}

// sameNames returns what has changed since the shared answer, if no name has come or gone.
func (s *subscription) sameNames(current []*xdspb.Resource) (fresh []*xdspb.Resource, ok bool) {
	ok = s.shared != nil && slices.EqualFunc(s.shared, current, func(old, resource *xdspb.Resource) bool {
		if old.Version != resource.Version {
			fresh = append(fresh, resource)
		}
		return old.Name == resource.Name
	})
	return fresh, ok
}

// unshare brings held up to date.
func (s *subscription) unshare() {
	if s.shared != nil {
		s.held, s.shared = versions(s.shared), nil
	}
}

func versions(resources []*xdspb.Resource) map[string]string {
	found := make(map[string]string, len(resources))
	for _, resource := range resources {
		found[resource.Name] = resource.Version
	}
	return found
}

// versionOf names a whole state.
func versionOf(resources []*xdspb.Resource) string {
	digest := sha256.New()
	for _, resource := range slices.SortedFunc(slices.Values(resources), func(a, b *xdspb.Resource) int { return strings.Compare(a.Name, b.Name) }) {
		digest.Write([]byte(resource.Version))
	}
	return hex.EncodeToString(digest.Sum(nil)[:12])
}

func (s *subscription) state() xdspb.ClientConfig_State {
	switch {
	case s.refusal != "":
		return xdspb.ClientConfig_ERROR
	case s.sent == "":
		return xdspb.ClientConfig_NOT_SENT
	case s.sent != s.answered, len(s.changed) > 0:
		return xdspb.ClientConfig_STALE
	}
	return xdspb.ClientConfig_SYNCED
}
