package volume

import (
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"

	"cluster.local/proa/internal/node/podspec"
)

// Pods take their users from above those that accounts and /etc/subuid usually have.
const (
	firstUser  = 1 << 30
	userRanges = 12_000
	usersFile  = "users"
)

// Users returns the range that the pod's users have on the node. No other pod
// has it until Remove, even across a restart of the agent.
func (s *Set) Users() (podspec.Users, error) {
	s.choosingUsers.Lock()
	defer s.choosingUsers.Unlock()
	read := func(podDir string) podspec.Users {
		text, _ := os.Readlink(filepath.Join(podDir, usersFile)) // a link is whole or absent
		first, _ := strconv.ParseUint(text, 10, 32)
		return podspec.Users(first)
	}
	if own := read(s.disk); own != 0 {
		return own, nil
	}
	if err := os.MkdirAll(s.disk, 0o750); err != nil {
		return 0, err
	}
	pods, err := os.ReadDir(s.diskDir)
	if err != nil {
		return 0, err
	}
	taken := map[podspec.Users]bool{}
	for _, pod := range pods {
		taken[read(filepath.Join(s.diskDir, pod.Name()))] = true
	}
	// Starting anywhere, nodes that share a kernel seldom choose alike.
	start := crc32.ChecksumIEEE([]byte(s.disk)) % userRanges
	for i := range uint32(userRanges) {
		if users := podspec.Users(firstUser + (start+i)%userRanges*podspec.UserCount); !taken[users] {
			return users, os.Symlink(strconv.Itoa(int(users)), filepath.Join(s.disk, usersFile))
		}
	}
	return 0, errors.New("the node has no range of users left")
}
