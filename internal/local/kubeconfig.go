package local

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/server"
	"cluster.local/proa/internal/rootless"
	"cluster.local/proa/internal/textfile/yamltext"
)

// Context is the cluster's name in kubeconfigs.
func (c *Cluster) Context() string { return "proa-" + c.Name }

func (c *Cluster) authority() (*pki.Authority, error) { return server.Authority(c.dataDir(c.Nodes[0])) }

// writeKubeconfig gives the administrator a fresh certificate.
func (c *Cluster) writeKubeconfig() error {
	ca, err := c.authority()
	if err != nil {
		return err
	}
	return server.WriteKubeconfig(ca, c.Kubeconfig(), c.Context(), c.apiAddress())
}

// AddContext puts the cluster in the invoking user's kubeconfig, as its current
// context, and returns the file's path.
func (c *Cluster) AddContext() (path string, err error) {
	path, who, err := userKubeconfig()
	if err != nil {
		return "", err
	}
	dir := filepath.Dir(path)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Lchown(dir, who.uid, who.gid)); err != nil {
			return "", err
		}
	}
	return c.editUserKubeconfig(func(theirs, ours *clientcmdapi.Config) bool {
		name := c.Context()
		theirs.Clusters[name], theirs.AuthInfos[name], theirs.CurrentContext = ours.Clusters[name], ours.AuthInfos[name], name
		if theirs.Contexts[name] == nil { // one that is there may have a namespace chosen
			theirs.Contexts[name] = ours.Contexts[name]
		}
		return true
	})
}

// removeContext undoes AddContext, unless a namesake has taken the context since.
func (c *Cluster) removeContext() error {
	_, err := c.editUserKubeconfig(func(theirs, ours *clientcmdapi.Config) bool {
		name := c.Context()
		if cluster := theirs.Clusters[name]; cluster == nil || !bytes.Equal(cluster.CertificateAuthorityData, ours.Clusters[name].CertificateAuthorityData) {
			return false
		}
		delete(theirs.Clusters, name)
		delete(theirs.AuthInfos, name)
		delete(theirs.Contexts, name)
		if theirs.CurrentContext == name {
			theirs.CurrentContext = ""
		}
		return true
	})
	return err
}

func (c *Cluster) editUserKubeconfig(edit func(theirs, ours *clientcmdapi.Config) (changed bool)) (path string, err error) {
	ours, err := clientcmd.LoadFromFile(c.Kubeconfig())
	if err != nil {
		return "", err
	}
	path, owner, err := userKubeconfig()
	if err != nil {
		return "", err
	}
	own, _ := filepath.EvalSymlinks(c.Kubeconfig())
	if path == own {
		return path, nil
	}
	// The lock keeps two clusters that start at once from losing each other's
	// context. The data directory is locked already, by Down.
	if dir := filepath.Dir(path); dir != filepath.Dir(own) {
		unlock, err := lock(dir)
		if err != nil {
			return path, err
		}
		defer unlock()
	}
	// clientcmd reads only the first document, and the others would be lost.
	var theirs *clientcmdapi.Config
	text, err := yamltext.ReadOne(path)
	if err == nil {
		theirs, err = clientcmd.Load(text)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, yamltext.ErrEmpty) {
		theirs = clientcmdapi.NewConfig()
	} else if err != nil {
		return path, fmt.Errorf("%s is not a valid kubeconfig, and is left as it is: %w", path, err)
	}
	if !edit(theirs, ours) {
		return path, nil
	}
	if len(theirs.Clusters)+len(theirs.AuthInfos)+len(theirs.Contexts)+len(theirs.Extensions) == 0 {
		return path, os.Remove(path)
	}
	data, err := clientcmd.Write(*theirs)
	if err != nil {
		return path, err
	}
	if err := atomicfile.Write(path, data, 0o600); err != nil {
		return path, err
	}
	return path, os.Lchown(path, owner.uid, owner.gid)
}

type owner struct{ uid, gid int }

// userKubeconfig returns the file that the invoking user's kubectl reads first,
// and who should own it. Under sudo, that is not root.
func userKubeconfig() (path string, who owner, err error) {
	who = owner{os.Getuid(), os.Getgid()}
	home, err := os.UserHomeDir()
	if invoker, lookupErr := user.LookupId(os.Getenv("SUDO_UID")); lookupErr == nil && who.uid == 0 && !rootless.Active() {
		who.uid, _ = strconv.Atoi(invoker.Uid)
		who.gid, _ = strconv.Atoi(invoker.Gid)
		home, err = invoker.HomeDir, nil
	}
	listed := slices.DeleteFunc(filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)), func(p string) bool { return p == "" })
	if len(listed) > 0 {
		path, err = filepath.Abs(listed[0])
	} else {
		path = filepath.Join(home, ".kube", "config")
	}
	if err != nil {
		return "", who, err
	}
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return "", who, fmt.Errorf("%s is not a regular file", path)
		}
		stat := info.Sys().(*syscall.Stat_t)
		path, err = filepath.EvalSymlinks(path) // a link stays a link
		return path, owner{int(stat.Uid), int(stat.Gid)}, err
	}
	return path, who, nil
}
