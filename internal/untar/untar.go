// Package untar writes archives of files below a root, which no entry can leave.
package untar

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/rootless"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	// XattrRecord begins the name of a PAX record that holds an extended attribute.
	XattrRecord = "SCHILY.xattr."
	// impliedTime marks a folder that has no entry, and so no time of its own. No tool writes it, as some do 0 and 1.
	impliedTime = 86399
)

// unpacker writes below root, which nothing else may touch meanwhile.
// It resolves every path as if root were "/", and never follows a path's last element.
type unpacker struct {
	root     string
	buf      []byte
	verbatim bool
	implied  *[]string // the folders that were made without an entry
}

// Layer extracts an image's layer, with whiteouts in overlayfs's form.
func Layer(root string, r io.Reader) error {
	if err := os.Chmod(root, 0o755); err != nil {
		return err
	}
	return unpacker{root: root}.unpack(tar.NewReader(r))
}

// Verbatim extracts a copy of a node's own files: no name is special, and every attribute is kept.
func Verbatim(root string, archive *tar.Reader) error {
	return unpacker{root: root, verbatim: true}.unpack(archive)
}

func (u unpacker) unpack(archive *tar.Reader) error {
	u.buf, u.implied = make([]byte, 256<<10), new([]string)
	var dirs []*tar.Header
	for budget := (Budget{Dir: u.root}); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("read its archive: %w", err)
		}
		if !u.verbatim { // A node's own files may be sparse, and larger than its disk.
			err = budget.Admit(h)
		}
		if err == nil {
			err = u.extract(h, archive)
		}
		if err != nil {
			return fmt.Errorf("unpack %.300q: %w", h.Name, err)
		}
		if h.Typeflag == tar.TypeDir {
			dirs = append(dirs, &tar.Header{Name: strings.Clone(h.Name), ModTime: h.ModTime}) // and not its records
		}
	}
	for _, dir := range *u.implied {
		if target, err := u.locate(strings.TrimPrefix(dir, u.root)); err == nil && target == dir {
			_ = setTimes(target, &tar.Header{ModTime: time.Unix(impliedTime, 0)}) // a later entry may have removed it
		}
	}
	for _, h := range dirs { // filling a folder changed its time
		if target, err := u.locate(h.Name); err == nil {
			_ = setTimes(target, h) // a later entry may have removed it
		}
	}
	return nil
}

func (u unpacker) locate(name string) (string, error) {
	dir, base := path.Split(path.Clean("/" + name))
	parent, err := securejoin.SecureJoin(u.root, dir)
	return filepath.Join(parent, base), err
}

func (u unpacker) extract(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	target, err := u.locate(h.Name)
	if err != nil {
		return err
	}
	if target == u.root {
		if h.Typeflag != tar.TypeDir {
			return errors.New("the root must be a folder")
		}
		return nil
	}
	parent := filepath.Dir(target)
	if err := u.makeParents(parent); err != nil {
		return err
	}
	if base := filepath.Base(target); !u.verbatim && strings.HasPrefix(base, whiteoutPrefix) {
		return whiteout(parent, base)
	}
	if device := h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock; device && h.Devmajor != 0 && rootless.Active() {
		return nil // It could not be made, nor used.
	}
	if err := u.create(target, h, content); err != nil || h.Typeflag == tar.TypeLink {
		return err
	}
	return u.setAttributes(target, h)
}

// makeParents is MkdirAll with a mode that the umask does not narrow.
func (u unpacker) makeParents(dir string) error {
	var old unix.Stat_t
	if unix.Lstat(dir, &old) == nil {
		if old.Mode&unix.S_IFMT != unix.S_IFCHR || old.Rdev != 0 {
			return nil
		}
		// A whiteout hides only what is below this layer.
		return errors.Join(u.create(dir, &tar.Header{Typeflag: tar.TypeDir}, nil), os.Chmod(dir, 0o755))
	}
	if err := u.makeParents(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	*u.implied = append(*u.implied, dir)
	return os.Chmod(dir, 0o755)
}

// Implied reports whether a folder was made only to hold what an archive put in it.
func Implied(dir fs.FileInfo) bool { return dir.ModTime().Unix() == impliedTime }

// Opaque reports whether a layer's folder hides what lower layers have in it.
func Opaque(dir string) bool {
	_, err := unix.Lgetxattr(dir, overlayAttributes()+"opaque", nil)
	return err == nil
}

// whiteout hides what lower layers have; it never removes what this layer has.
func whiteout(dir, marker string) error {
	if marker == opaqueMarker {
		return makeOpaque(dir)
	}
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	if name == "" || name == "." || name == ".." {
		return errors.New("the whiteout names no file")
	}
	target := filepath.Join(dir, name)
	info, err := os.Lstat(target)
	switch {
	case err != nil:
		return unix.Mknod(target, unix.S_IFCHR, 0)
	case info.IsDir():
		return makeOpaque(target)
	}
	return nil
}

// overlayAttributes begins the names of those by which overlayfs is instructed.
func overlayAttributes() string {
	if rootless.Active() {
		return "user.overlay."
	}
	return "trusted.overlay."
}

func makeOpaque(dir string) error {
	return unix.Lsetxattr(dir, overlayAttributes()+"opaque", []byte("y"), 0)
}

func (u unpacker) create(target string, h *tar.Header, content io.Reader) error {
	old, err := os.Lstat(target)
	replacing := err == nil
	if replacing {
		if old.IsDir() && h.Typeflag == tar.TypeDir {
			return nil
		}
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	device := int(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor)))
	switch h.Typeflag {
	case tar.TypeDir:
		if err := os.Mkdir(target, 0o700); err != nil || !replacing {
			return err
		}
		return makeOpaque(target) // what it replaces hid the lower layers
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.writeFile(target, content)
	case tar.TypeSymlink:
		return os.Symlink(h.Linkname, target)
	case tar.TypeLink:
		original, err := u.locate(h.Linkname)
		if err != nil {
			return err
		}
		if err := unix.Linkat(unix.AT_FDCWD, original, unix.AT_FDCWD, target, 0); err != nil {
			return fmt.Errorf("hard link to %q, which must be in the same layer: %w", h.Linkname, err)
		}
		return nil
	case tar.TypeChar:
		return unix.Mknod(target, unix.S_IFCHR, device)
	case tar.TypeBlock:
		return unix.Mknod(target, unix.S_IFBLK, device)
	case tar.TypeFifo:
		return unix.Mkfifo(target, 0)
	}
	return fmt.Errorf("unknown entry type %q", h.Typeflag)
}

func (u unpacker) writeFile(target string, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	size, err := io.CopyBuffer(&sparse{file: file}, content, u.buf)
	if err == nil && size >= holeSize {
		err = file.Truncate(size) // It may end in a hole.
	}
	return errors.Join(err, file.Close())
}

const holeSize = 32 << 10

// sparse leaves a hole for each long write of zeros.
type sparse struct {
	file   *os.File
	offset int64
}

func (s *sparse) Write(data []byte) (n int, err error) {
	if n = len(data); n < holeSize || data[0] != 0 || !bytes.Equal(data[1:], data[:n-1]) {
		n, err = s.file.WriteAt(data, s.offset)
	}
	s.offset += int64(n)
	return n, err
}

// setAttributes sets the owner first, since that clears setuid bits and capabilities.
func (u unpacker) setAttributes(target string, h *tar.Header) error {
	if err := os.Lchown(target, h.Uid, h.Gid); rootless.Chowned(err) != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(target, uint32(h.Mode&0o7777)); err != nil {
			return err
		}
	}
	for key, value := range h.PAXRecords {
		// Trusted attributes would let an image instruct overlayfs, and labels are the host's to give.
		name, ok := strings.CutPrefix(key, XattrRecord)
		if !ok || name == "security.selinux" || !u.verbatim && (strings.HasPrefix(name, "trusted.") || strings.HasPrefix(name, overlayAttributes())) {
			continue
		}
		if name == "trusted.overlay.opaque" || name == "user.overlay.opaque" { // The copy may be root's, and this a user's.
			name = overlayAttributes() + "opaque"
		}
		err := unix.Lsetxattr(target, name, []byte(value), 0)
		inapplicable := errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) && strings.HasPrefix(name, "user.")
		if err != nil && !inapplicable {
			return fmt.Errorf("set attribute %s: %w", name, err)
		}
	}
	return setTimes(target, h)
}

func setTimes(target string, h *tar.Header) error {
	t := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, target, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
