package chaos

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A record is a history that has ended.
type record struct {
	operations []operation
	watches    [][]sighting
}

func (r record) count(wanted outcome) (n int) {
	for _, op := range r.operations {
		if op.outcome == wanted {
			n++
		}
	}
	return n
}

var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range all {
			key := op.Input.(operation).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Step: func(state, input, _ any) (bool, any) {
		value, op := state.(string), input.(operation)
		switch op.outcome {
		case read:
			return value == op.value, value
		case refused:
			return value != *op.expected, value
		}
		return op.expected == nil || value == *op.expected, op.value
	},
}

// checkLinearizable settles each write without an answer by the watches: it happened
// before one first brought it, or never. Left open, they would make the search endless.
func (r record) checkLinearizable() error {
	seen := map[string]time.Duration{}
	for _, s := range slices.Concat(r.watches...) {
		if at, ok := seen[s.value]; !ok || s.at < at {
			seen[s.value] = s.at
		}
	}
	var operations []porcupine.Operation
	for _, op := range r.operations {
		if op.outcome == unknown {
			if op.answer = seen[op.value]; op.answer == 0 {
				continue
			}
		}
		operations = append(operations, porcupine.Operation{ClientId: op.client, Input: op, Call: int64(op.call), Return: int64(op.answer)})
	}
	if result := porcupine.CheckOperationsTimeout(registerModel, operations, *patience); result != porcupine.Ok {
		return fmt.Errorf("reads and writes are not linearizable: Porcupine's verdict on %d is %s", len(operations), result)
	}
	return nil
}

// checkWatches wants from each, in order and once, all that any client or other watch has seen.
func (r record) checkWatches() error {
	happened, denied := map[version]bool{}, map[string]bool{}
	for _, op := range r.operations {
		if op.outcome == refused {
			denied[op.value] = true
		} else if op.outcome != unknown && op.value != "" {
			happened[op.version] = true
		}
	}
	for _, s := range slices.Concat(r.watches...) {
		happened[s.version] = true
	}
	for id, seen := range r.watches {
		missing := maps.Clone(happened)
		for i, s := range seen {
			if i > 0 && s.revision <= seen[i-1].revision {
				return fmt.Errorf("watch %d is out of order: revision %d came after %d", id, s.revision, seen[i-1].revision)
			} else if denied[s.value] {
				return fmt.Errorf("watch %d brought %v, which was refused", id, s.version)
			}
			delete(missing, s.version)
		}
		for v := range missing {
			return fmt.Errorf("watch %d has a gap: it lacks %v and %d more", id, v, len(missing)-1)
		}
	}
	return nil
}
