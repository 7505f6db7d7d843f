package meshnode

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/network/nft"
)

// departureTimeout is within the pod's grace period.
const departureTimeout = 25 * time.Second

// depart takes the mesh off the node, if no agent is to follow this one.
func (a *agent) depart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, departureTimeout)
	defer cancel()
	wanted, err := a.stillWanted(ctx)
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		// Its account was deleted first. New pods must be able to start, but nobody has said that policies should end.
		a.log.Warn("removing the CNI plugin, but leaving pods captured: the agent has lost its rights", "err", err)
		return a.installer.Remove()
	} else if err != nil || wanted {
		return err
	}
	a.log.Info("removing the mesh from the node")
	if err := errors.Join(a.installer.Remove(), a.Dissolve(ctx), nft.Write((*nft.Table).Delete)); err != nil {
		return err
	}
	left, err := os.ReadDir(layout.RunDir)
	for _, entry := range left {
		err = errors.Join(err, os.RemoveAll(filepath.Join(layout.RunDir, entry.Name())))
	}
	return err
}

func (a *agent) stillWanted(ctx context.Context) (bool, error) {
	set, err := a.client.AppsV1().DaemonSets(wire.RootNamespace).Get(ctx, layout.Agent, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && set.DeletionTimestamp != nil {
		return false, nil
	} else if err != nil {
		return false, err
	}
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	return nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: set.Spec.Template.Spec}).Match(node)
}
