package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/flagfile"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
	"cluster.local/proa/internal/wallclock"
)

// bindNode gives a command the flags of any role that runs a node, and its config file.
func bindNode(cmd *cobra.Command, cfg *node.Config, joining *node.Joining) {
	flags := cmd.Flags()
	config := flags.String(flagfile.Flag, "", "a YAML `FILE` whose keys are these flags; the flags win")
	flags.StringVar(&cfg.DataDir, "data-dir", node.DefaultDataDir, "the `FOLDER` for keys, images and the store")
	flags.Var(listOf(&joining.Servers, join.ParseServer), "server", "the `URL` of a server of the cluster to join (repeatable)")
	flags.StringVar(&joining.Text, "token", "", "the `TOKEN` that proa token create printed")
	flags.StringVar(&joining.File, "token-file", "", "a `FILE` that holds the token, which keeps it from other users' ps")
	flags.StringVar(&cfg.Name, "node-name", "", "the node's `NAME` (default: the host name)")
	flags.Var(listOf(&cfg.IPs, netip.ParseAddr), "node-ip", "the node's `ADDRESS` for each IP family (default: found, and followed if it changes)")
	flags.StringVar(&cfg.Cgroup, "cgroup", "proa", "the cgroup that holds its pods")
	flags.StringVar(&cfg.ResolvConf, "resolv-conf", "/etc/resolv.conf", "the `FILE` that names the upstream DNS servers")
	flags.StringVar(&cfg.Relay, "relay", "", "the socket of a local cluster's relay, through which images are pulled")
	flags.Lookup("relay").Hidden = true
	cfg.Flags(flags)
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if flags.Changed("name") {
			return errors.New("--name is for local clusters; name a node with --node-name")
		}
		if *config != "" {
			err = flagfile.Apply(flags, *config)
		}
		if err == nil {
			cfg.DataDir, err = filepath.Abs(cfg.DataDir)
		}
		if err == nil {
			err = local.RevealCgroups()
		}
		if err == nil {
			err = local.CheckHost()
		}
		if err != nil {
			daemon.Announcer()(err)
		}
		return err
	}
}

// serve runs a role, and tells whoever started it how that went.
func serve(run func(ready func(), log *slog.Logger) error) error {
	announce, log := daemon.Announcer(), slog.New(slog.NewTextHandler(os.Stderr, nil))
	slog.SetDefault(log)
	wallclock.Watch()
	err := run(func() { announce(nil) }, log)
	if errors.Is(err, parts.ErrRestart) {
		log.Info("restarting", "reason", err)
		err = unix.Exec("/proc/self/exe", os.Args, os.Environ())
	}
	if err != nil {
		announce(err)
	}
	return err
}

// A list is a flag that may be repeated, or hold several items between commas.
type list[T any] struct {
	items *[]T
	parse func(string) (T, error)
}

func listOf[T any](items *[]T, parse func(string) (T, error)) list[T] { return list[T]{items, parse} }

func (list[T]) Type() string     { return "list" }
func (l list[T]) String() string { return strings.Trim(fmt.Sprint(*l.items), "[]") }

func (l list[T]) Set(text string) error {
	for word := range strings.SplitSeq(text, ",") {
		item, err := l.parse(strings.TrimSpace(word))
		if err != nil {
			return err
		}
		*l.items = append(*l.items, item)
	}
	return nil
}
