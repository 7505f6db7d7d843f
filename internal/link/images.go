package link

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/join"
)

// copiesAtOnce bounds the nodes that read one archive side by side.
const copiesAtOnce = 16

// CopyImages has every other node of proa's import an archive.
func (h *Hub) CopyImages(ctx context.Context, archive *io.SectionReader) (all []join.Delivery) {
	nodes, _ := h.Nodes.List(labels.Everything()) // a cache does not fail
	for _, node := range nodes {
		if h.Reaches(node) {
			all = append(all, join.Delivery{Node: node.Name})
		}
	}
	slices.SortFunc(all, func(a, b join.Delivery) int { return strings.Compare(a.Node, b.Node) })
	var copying errgroup.Group
	copying.SetLimit(copiesAtOnce)
	for i := range all {
		copying.Go(func() (err error) {
			if all[i].Names, err = h.copyImages(ctx, all[i].Node, io.NewSectionReader(archive, 0, archive.Size())); err != nil {
				all[i].Failure = err.Error()
			}
			return nil
		})
	}
	_ = copying.Wait() // Each delivery has its own failure.
	return all
}

func (h *Hub) copyImages(ctx context.Context, node string, archive io.Reader) (names []string, err error) {
	conn, err := h.link(ctx, node)
	if err != nil {
		return nil, err
	}
	stream, err := conn.Open(ctx, imagesID, "")
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	// If the node stops reading, its answer says why.
	_, _ = io.Copy(stream, archive)
	_ = stream.CloseWrite()
	return names, json.NewDecoder(stream).Decode(&names)
}
