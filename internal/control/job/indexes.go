package job

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A span is the indexes from first to last, both included.
type span struct{ first, last int }

// indexes is a set of completion indexes: spans in order, no two of which touch.
type indexes []span

// parseIndexes reads the API's form, such as "1,3-5,7". It skips what is malformed.
func parseIndexes(text string) indexes {
	var spans []span
	for part := range strings.SplitSeq(text, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		if firstErr == nil && lastErr == nil && first <= last {
			spans = append(spans, span{first, last})
		}
	}
	return merge(spans)
}

func merge(spans []span) (set indexes) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, s := range spans {
		if end := len(set) - 1; end >= 0 && s.first <= set[end].last+1 {
			set[end].last = max(set[end].last, s.last)
		} else {
			set = append(set, s)
		}
	}
	return set
}

func (set indexes) String() string {
	parts := make([]string, len(set))
	for i, s := range set {
		parts[i] = strconv.Itoa(s.first)
		if s.last == s.first+1 {
			parts[i] += "," + strconv.Itoa(s.last)
		} else if s.last > s.first {
			parts[i] += "-" + strconv.Itoa(s.last)
		}
	}
	return strings.Join(parts, ",")
}

func (set indexes) union(other indexes) indexes { return merge(slices.Concat(set, other)) }

func (set indexes) with(index int) indexes { return set.union(indexes{{index, index}}) }

func (set indexes) has(index int) bool {
	i, _ := slices.BinarySearchFunc(set, index, func(s span, index int) int { return cmp.Compare(s.last, index) })
	return i < len(set) && set[i].first <= index
}

func (set indexes) size() (n int) {
	for _, s := range set {
		n += s.last - s.first + 1
	}
	return n
}

func (set indexes) below(limit int) (kept indexes) {
	for _, s := range set {
		if s.first < limit {
			kept = append(kept, span{s.first, min(s.last, limit-1)})
		}
	}
	return kept
}

// gaps yields, in order, the indexes below limit that the set lacks.
func (set indexes) gaps(limit int) iter.Seq[int] {
	return func(yield func(int) bool) {
		index := 0
		for _, s := range append(set.below(limit), span{limit, limit}) {
			for ; index < s.first; index++ {
				if !yield(index) {
					return
				}
			}
			index = s.last + 1
		}
	}
}
