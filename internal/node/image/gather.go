package image

import (
	"archive/tar"
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// fileSet is the content of a packed layer, by absolute path.
type fileSet map[string]packedFile

type packedFile struct {
	kind   byte // a tar type
	mode   int64
	source string // the file to copy, if not text
	text   string
	link   string
}

func skeleton() fileSet {
	files := fileSet{
		"/tmp":        {kind: tar.TypeDir, mode: 0o1777},
		"/root":       {kind: tar.TypeDir, mode: 0o700},
		"/var/run":    {kind: tar.TypeSymlink, mode: 0o777, link: "../run"},
		"/etc/passwd": {kind: tar.TypeReg, mode: 0o644, text: "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"},
		"/etc/group":  {kind: tar.TypeReg, mode: 0o644, text: "root:x:0:\nnogroup:x:65534:\n"},
	}
	for _, dir := range []string{"/dev", "/etc", "/proc", "/run", "/sys", "/var", "/var/lib", "/var/log"} {
		files[dir] = packedFile{kind: tar.TypeDir, mode: 0o755}
	}
	return files
}

// gather lists the files that the items need, and suggests a command.
func gather(items []string) (files fileSet, command []string, err error) {
	files = skeleton()
	for _, item := range items {
		source, dest, err := locateItem(item)
		if err == nil {
			err = files.add(source, dest, nil)
		}
		program := dest
		if err == nil && filepath.Base(dest) == "busybox" {
			program, err = "sh", files.linkApplets(source, dest)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("pack %s: %w", item, err)
		}
		if f := files[dest]; command == nil && f.kind == tar.TypeReg && f.mode&0o111 != 0 {
			command = []string{program}
		}
	}
	return files, command, nil
}

func locateItem(item string) (source, dest string, err error) {
	source, dest, placed := strings.Cut(item, ":")
	if placed && !filepath.IsAbs(dest) {
		return "", "", fmt.Errorf("the destination %q must begin with /", dest)
	}
	if _, missing := os.Stat(source); !strings.Contains(source, "/") && (!placed || missing != nil) {
		if source, err = findProgram(source); err != nil {
			return "", "", err
		}
	}
	if source, err = filepath.Abs(source); err != nil {
		return "", "", err
	}
	return source, filepath.Clean(cmp.Or(dest, source)), nil
}

func findProgram(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("no such program on PATH; for a file in this folder, write ./%s", name)
}

// put sets a path, and makes folders of those above it.
func (files fileSet) put(dest string, f packedFile) {
	files[dest] = f
	for dir := filepath.Dir(dest); dir != "/"; dir = filepath.Dir(dir) {
		if files[dir].kind != tar.TypeDir {
			files[dir] = packedFile{kind: tar.TypeDir, mode: 0o755}
		}
	}
}

// add copies a file or a tree, following links. above holds the folders being copied.
func (files fileSet) add(source, dest string, above []fs.FileInfo) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	mode := int64(info.Mode().Perm())
	switch {
	case info.Mode().IsRegular() && dest != "/":
		files.put(dest, packedFile{kind: tar.TypeReg, mode: mode, source: source})
		return files.addLibraries(source)
	case !info.IsDir():
		return fmt.Errorf("%s cannot go at %s: only folders and regular files can be packed, and / must be a folder", source, dest)
	case slices.ContainsFunc(above, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) }):
		return fmt.Errorf("%s links to a folder that contains it", source)
	}
	if dest != "/" && files[dest].kind != tar.TypeDir {
		files.put(dest, packedFile{kind: tar.TypeDir, mode: mode})
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := files.add(filepath.Join(source, entry.Name()), filepath.Join(dest, entry.Name()), append(above, info)); err != nil {
			return err
		}
	}
	return nil
}

// addLibraries adds what the dynamic loader would load for a file, and the loader.
func (files fileSet) addLibraries(program string) error {
	if !needsLibraries(program) {
		return nil
	}
	listing, err := exec.Command("ldd", program).Output()
	if err != nil {
		return fmt.Errorf("list the libraries of %s with ldd: %w", program, err)
	}
	for line := range strings.Lines(string(listing)) {
		name, path, found := strings.Cut(strings.TrimSpace(line), " => ")
		if path == "not found" {
			return fmt.Errorf("%s needs %s, which is not installed", program, name)
		}
		if !found {
			path = name
		}
		if path, _, _ = strings.Cut(path, " (0x"); filepath.IsAbs(path) {
			files.put(filepath.Clean(path), packedFile{kind: tar.TypeReg, mode: 0o755, source: path})
		}
	}
	return nil
}

func needsLibraries(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries()
	return len(libraries) > 0
}

// linkApplets gives each of busybox's applets a name in /bin, unless a program has it.
func (files fileSet) linkApplets(source, dest string) error {
	list := exec.Command(source, "--list")
	list.Args[0] = "busybox"
	applets, err := list.Output()
	if err != nil {
		return fmt.Errorf("list its applets: %w", err)
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if _, taken := files["/bin/"+applet]; !taken {
			files.put("/bin/"+applet, packedFile{kind: tar.TypeSymlink, mode: 0o777, link: dest})
		}
	}
	return nil
}

// write writes the layer, in order of path, owned by root and without times.
func (files fileSet) write(w io.Writer) error {
	layer := tar.NewWriter(w)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := files[path].write(layer, path[1:]); err != nil {
			return fmt.Errorf("pack %s: %w", path, err)
		}
	}
	return layer.Close()
}

func (f packedFile) write(layer *tar.Writer, name string) error {
	h := &tar.Header{Typeflag: f.kind, Name: name, Mode: f.mode, Linkname: f.link, Size: int64(len(f.text))}
	var content io.Reader = strings.NewReader(f.text)
	if f.source != "" {
		file, err := os.Open(f.source)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		content, h.Size = file, info.Size()
	}
	if err := layer.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(layer, content)
	return err
}
