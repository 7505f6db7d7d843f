package launch

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit for one look-up.
const maxLinks = 40

// resolve returns where name leads if root is taken for "/". The result is below
// root, has no link in it, and need not exist. Links in /proc count as their text.
func resolve(root, name string) (string, error) {
	walked, rest := "/", name
	for links := 0; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		next := path.Join(walked, element) // ".." stops at "/"
		target, err := os.Readlink(path.Join(root, next))
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
			walked = next
			continue
		} else if err != nil {
			return "", err
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: %w", name, unix.ELOOP)
		}
		if rest = target + "/" + rest; path.IsAbs(target) {
			walked = "/"
		}
	}
	return path.Join(root, walked), nil
}
