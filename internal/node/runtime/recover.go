package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/wire"
)

// Names in RunDir.
const (
	cgroupFile    = "cgroup.json"
	sandboxesDir  = "sandboxes"
	containersDir = "containers"
	recordFile    = "record.json" // in the folder of each sandbox and container
)

func (r *Runtime) recoverState() (err error) {
	if name := r.cfg.CgroupName; !filepath.IsLocal(name) || name == "." || filepath.Base(name) != name {
		return fmt.Errorf("the cgroup name %q is not one path element", name)
	}
	for _, dir := range []string{r.sandboxDir(""), r.containerDir(""), r.scratchDir("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := protect(); err != nil {
		r.log.Info("proa is not protected from the OOM killer, which takes CAP_SYS_RESOURCE")
	}
	if r.host, err = inspectHost(); err != nil {
		return err
	}
	if r.cgroup, err = r.openCgroup(); err != nil {
		return err
	}
	r.host.hugePages = r.cgroup.Has("hugetlb")
	if r.program, err = launch.OpenProgram(r.cfg.StateDir); err != nil {
		return err
	}
	r.keeper = &keeper.Client{RunDir: r.cfg.RunDir, LogDir: r.cfg.LogDir, Program: r.program}
	sandboxes, err := loadRecords[sandboxRecord](r.sandboxDir(""))
	if err != nil {
		return err
	}
	containers, err := loadRecords[containerRecord](r.containerDir(""))
	if err != nil {
		return err
	}
	r.restore(sandboxes, containers)
	return r.sweep(containers)
}

// openCgroup returns the node's cgroup. It is recorded, because on v1 its place
// depends on the cgroup of the process that first made it.
func (r *Runtime) openCgroup() (cgroup.Group, error) {
	file := filepath.Join(r.cfg.RunDir, cgroupFile)
	base, err := baseGroup(r.cfg.RunDir)
	if err != nil {
		return cgroup.Group{}, err
	}
	group, err := wire.Load[cgroup.Group](file)
	if errors.Is(err, fs.ErrNotExist) {
		// Whatever is in it belongs to containers whose records are lost.
		group = base.Child(r.cfg.CgroupName)
		err = errors.Join(group.Remove(), wire.Save(file, group))
	}
	if err != nil {
		return cgroup.Group{}, err
	}
	if err := errors.Join(base.Delegate(), group.Create()); err != nil {
		return cgroup.Group{}, err
	}
	return group, group.Delegate()
}

// loadRecords reads the record in each folder below dir. A folder without one
// stands for nothing else, and is removed.
func loadRecords[T sandboxRecord | containerRecord](dir string) (map[string]T, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	records := map[string]T{}
	for _, entry := range entries {
		record, err := wire.Load[T](filepath.Join(dir, entry.Name(), recordFile))
		if err == nil {
			records[entry.Name()] = record
		} else if errors.Is(err, fs.ErrNotExist) {
			err = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (r *Runtime) restore(sandboxes map[string]sandboxRecord, containers map[string]containerRecord) {
	for id, record := range sandboxes {
		s := &sandbox{id: id, dir: r.sandboxDir(id), sandboxRecord: record}
		s.cgroup = r.cgroupOf(s)
		if s.Phase == ready && !s.intact() {
			s.Phase = broken
		}
		r.sandboxes[id] = s
	}
	for id, record := range containers {
		if s := r.sandboxes[record.SandboxID]; s != nil {
			r.containers[id] = newContainer(id, s, record)
		}
	}
	// The maps are complete before any goroutine starts.
	for _, c := range r.containersOf(nil) {
		r.finishStart(c)
		r.observe(c)
	}
	for id, record := range sandboxes {
		switch record.Phase {
		case creating:
			r.background(func() {
				<-r.recovered
				if _, err := r.RemovePodSandbox(r.life, &cri.RemovePodSandboxRequest{PodSandboxId: id}); err != nil {
					r.log.Warn("cannot remove a half-made sandbox", "sandbox", id, "err", err)
				}
			})
		case ready:
			r.watchInit(r.findSandbox(id))
		}
	}
}

// finishStart waits for a start that the keeper has in hand, so that a container
// that is about to run is not taken for one that was never started.
func (r *Runtime) finishStart(c *container) {
	if _, started := keeper.ReadStarted(c.Task.Dir); started || !keeper.Begun(c.Task.Dir) {
		return
	}
	if err := r.keeper.Start(r.life, c.Task); err != nil {
		r.log.Warn("cannot learn whether a container started", "container", c.id, "err", err)
	}
}

// sweep releases, in the background, the files and images of containers that
// have no record, as after a reboot.
func (r *Runtime) sweep(known map[string]containerRecord) error {
	ids, err := r.cfg.Images.Holds(r.cfg.CgroupName)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(r.scratchDir(""))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	slices.Sort(ids)
	r.background(func() {
		for _, id := range slices.Compact(ids) {
			if _, ok := known[id]; ok || r.life.Err() != nil {
				continue
			}
			if err := r.releaseDisk(id); err != nil {
				r.log.Warn("cannot remove what a container left", "container", id, "err", err)
			}
		}
	})
	return nil
}

func (r *Runtime) releaseDisk(id string) error {
	return errors.Join(os.RemoveAll(r.scratchDir(id)), r.cfg.Images.Release(r.cfg.CgroupName, id))
}
