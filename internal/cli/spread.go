package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"cluster.local/proa/internal/node/image"
)

// importer returns what adds an archive's images for every node that the location
// stands for: a server has all the nodes of its cluster import it.
func (l *location) importer(store *image.Store) func(context.Context, io.Reader) ([]string, error) {
	if m, _ := l.machine(); m == nil || !m.IsServer() { // An error has been reported for the store.
		return store.Import
	}
	return func(ctx context.Context, archive io.Reader) (names []string, err error) {
		admin, err := l.admin()
		if err != nil {
			return nil, err
		}
		deliveries, err := admin.CopyImages(ctx, archive)
		if err != nil {
			return nil, err
		}
		var missed []string
		for _, delivery := range deliveries {
			if delivery.Failure != "" {
				missed = append(missed, fmt.Sprintf("not imported on %s: %s", delivery.Node, delivery.Failure))
			} else {
				progress("imported on " + delivery.Node)
				names = delivery.Names
			}
		}
		if len(missed) > 0 {
			return nil, errors.New(strings.Join(missed, "; "))
		}
		return names, nil
	}
}
