package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxAccounts is the largest /etc/passwd or /etc/group that is read.
const maxAccounts = 10 << 20

// User asks for an identity, in terms of the image's accounts.
type User struct {
	Name, Group string // a name or a number; empty means root, and the user's own group
	Groups      []uint32
	Strict      bool // leave out the groups that /etc/group gives the user
}

// Identity is who a process runs as.
type Identity struct {
	UID, GID uint32
	Groups   []uint32
}

// resolveUser fixes the identity, and HOME, from the image at root. Commands
// run later reuse them, so a container gains nothing by editing its accounts.
func (p *Process) resolveUser(u User, root string) error {
	passwd, err := readAccounts(root, "/etc/passwd")
	if err != nil {
		return err
	}
	group, err := readAccounts(root, "/etc/group")
	if err != nil {
		return err
	}
	var home string
	if p.Identity, home, err = u.resolve(passwd, group); err != nil {
		return err
	}
	if !slices.ContainsFunc(p.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }) {
		p.Env = append(p.Env, "HOME="+home)
	}
	return nil
}

func readAccounts(root, name string) (string, error) {
	path, err := resolve(root, name)
	if err != nil {
		return "", err
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > maxAccounts {
		return "", fmt.Errorf("the image's %s must be a regular file of at most %d MiB", name, maxAccounts>>20)
	}
	text, err := os.ReadFile(path)
	return string(text), err
}

// account is a line of /etc/passwd or /etc/group, which begin alike.
type account struct {
	name string
	id   uint32
	rest [4]string // passwd: group, comment, home, shell; group: members
}

func parseAccounts(text string) (accounts []account) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 3 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if id, ok := parseID(fields[2]); ok {
			a := account{name: fields[0], id: id}
			copy(a.rest[:], fields[3:])
			accounts = append(accounts, a)
		}
	}
	return accounts
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id <= math.MaxInt32
}

// findAccount looks up a name or a number. A number needs no entry, and is never taken for a name.
func findAccount(accounts []account, key string) (account, bool) {
	id, valid := parseID(key)
	numeric := strings.Trim(key, "+-0123456789") == ""
	for _, a := range accounts {
		if valid && a.id == id || !numeric && a.name == key {
			return a, true
		}
	}
	return account{id: id}, valid
}

func (u User) resolve(passwd, group string) (id Identity, home string, err error) {
	user, ok := findAccount(parseAccounts(passwd), cmp.Or(u.Name, "0"))
	if !ok {
		return Identity{}, "", fmt.Errorf("user %q is neither in the image's /etc/passwd nor a valid ID", u.Name)
	}
	groups := parseAccounts(group)
	groupName := cmp.Or(u.Group, user.rest[0], "0")
	primary, ok := findAccount(groups, groupName)
	if !ok {
		return Identity{}, "", fmt.Errorf("group %q is neither in the image's /etc/group nor a valid ID", groupName)
	}
	id = Identity{UID: user.id, GID: primary.id, Groups: append([]uint32{primary.id}, u.Groups...)}
	for _, g := range groups {
		if !u.Strict && user.name != "" && slices.Contains(strings.Split(g.rest[0], ","), user.name) {
			id.Groups = append(id.Groups, g.id)
		}
	}
	slices.Sort(id.Groups)
	id.Groups = slices.Compact(id.Groups)
	return id, cmp.Or(user.rest[2], "/"), nil
}
