package volume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/csi"
	"cluster.local/proa/internal/storage"
)

// placeLocal returns where a local volume is to be found, and whether that is a
// folder of the node's. What must be mounted is mounted at target.
func placeLocal(ctx context.Context, r csi.Request, target string) (path string, folder bool, err error) {
	spec := &r.Volume.Spec
	info, err := os.Stat(spec.Local.Path)
	switch {
	case err != nil:
		return "", false, fmt.Errorf("the path of the local volume: %w", err)
	case storage.IsBlock(spec.VolumeMode):
		return spec.Local.Path, false, nil
	case info.IsDir() && len(spec.MountOptions) == 0:
		return spec.Local.Path, true, nil
	case info.IsDir():
		return target, true, mountWithProgram(ctx, "none", spec.Local.Path, target, r, "bind")
	case info.Mode().Type() != fs.ModeDevice:
		return "", false, fmt.Errorf("%s is neither a folder nor a block device", spec.Local.Path)
	}
	kind := cmp.Or(ptr.Deref(spec.Local.FSType, ""), "ext4")
	if err := formatIfBlank(ctx, spec.Local.Path, kind, r.ReadOnly); err != nil {
		return "", false, err
	}
	return target, false, mountWithProgram(ctx, kind, spec.Local.Path, target, r)
}

// formatIfBlank leaves alone a device that holds anything that blkid knows, or that cannot be read.
func formatIfBlank(ctx context.Context, path, kind string, readOnly bool) error {
	const nothingFound = 2 // which blkid also says of a device that it cannot read
	device, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = device.Read(make([]byte, 4096))
	if device.Close(); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	var exit *exec.ExitError
	if err := run(ctx, "blkid", "-p", "--", path); !errors.As(err, &exit) || exit.ExitCode() != nothingFound {
		return err
	}
	if readOnly || strings.Contains(kind, "/") {
		return fmt.Errorf("%s is blank, and is not formatted since it is read-only or its fsType is a path", path)
	}
	return run(context.WithoutCancel(ctx), "mkfs."+kind, path) // half a file system would pass for data
}

func nfsSource(nfs *corev1.NFSVolumeSource) string {
	if strings.Contains(nfs.Server, ":") && !strings.HasPrefix(nfs.Server, "[") {
		return "[" + nfs.Server + "]:" + nfs.Path
	}
	return nfs.Server + ":" + nfs.Path
}

// mountWithProgram uses the node's mount, which knows the options and helpers of each file system.
func mountWithProgram(ctx context.Context, kind, source, target string, r csi.Request, options ...string) error {
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	if isMountPoint(target) {
		return nil
	}
	if options = slices.Concat([]string{"defaults"}, options, r.Volume.Spec.MountOptions); r.ReadOnly {
		options = append(options, "ro")
	}
	return run(ctx, "mount", "-t", kind, "-o", strings.Join(options, ","), "--", source, target)
}

func run(ctx context.Context, program string, args ...string) error {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("this volume needs the program %s on the node", program)
	} else if err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.Join(bytes.Fields(output), []byte(" ")))
	}
	return nil
}
