package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"cluster.local/proa/internal/atomicfile"
)

// An attachment is on disk before any plugin hears of it, so that DEL follows every ADD: also
// one that failed, or during which the node died, and also after a reboot.
type attachment struct {
	Network json.RawMessage // with every plugin inlined
	Request libcni.RuntimeConf
}

func (p *Plugins) recordOf(id string) string { return filepath.Join(p.cfg.StateDir, id+".json") }

func (p *Plugins) record(network *libcni.NetworkConfigList, request *libcni.RuntimeConf) error {
	data, err := json.Marshal(attachment{network.Bytes, *request})
	if err = errors.Join(err, os.MkdirAll(p.cfg.StateDir, 0o700)); err != nil {
		return err
	}
	return atomicfile.Write(p.recordOf(request.ContainerID), data, 0o600)
}

// recall returns nil if there is no such attachment.
func (p *Plugins) recall(id string) (a *attachment, err error) {
	data, err := os.ReadFile(p.recordOf(id))
	if errors.Is(err, fs.ErrNotExist) { // An earlier proa left only libcni's record.
		cached, err := p.cni.GetCachedAttachments(id)
		if len(cached) == 0 {
			return nil, err
		}
		c := cached[0]
		return &attachment{c.Config, libcni.RuntimeConf{ContainerID: id, NetNS: c.NetNS, IfName: c.IfName, Args: c.CniArgs, CapabilityArgs: c.CapabilityArgs}}, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", p.recordOf(id), err)
	}
	return a, nil
}

// Detach disconnects a pod. An unknown ID is no error.
func (p *Plugins) Detach(ctx context.Context, id string) error {
	a, err := p.recall(id)
	if a == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	if !exists(a.Request.NetNS) {
		a.Request.NetNS = ""
	}
	network, err := libcni.NetworkConfFromBytes(a.Network)
	if err == nil {
		err = p.cni.DelNetworkList(ctx, network, &a.Request)
	}
	if err != nil { // The plugins may refuse that configuration altogether, which has since been corrected.
		now, unread := p.network()
		if unread != nil || network != nil && now.Name != network.Name || p.cni.DelNetworkList(ctx, now, &a.Request) != nil {
			return err
		}
	}
	return os.RemoveAll(p.recordOf(id))
}

// sweep detaches the pods that a reboot took, whose addresses the plugins still keep for them.
// It is repeated for each new pod until it has succeeded, since a plugin's daemon may be late.
func (p *Plugins) sweep(ctx context.Context) {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	if p.swept {
		return
	}
	p.swept = true
	records, _ := os.ReadDir(p.cfg.StateDir) // There are none before the first pod.
	for _, record := range records {
		id, isRecord := strings.CutSuffix(record.Name(), ".json")
		if a, _ := p.recall(id); isRecord && a != nil && !exists(a.Request.NetNS) && p.Detach(ctx, id) != nil {
			p.swept = false
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
