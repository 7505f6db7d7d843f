package cli

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/dashboard"
)

func dashboardCommand(where *location) *cobra.Command {
	t := &target{where: where}
	var cfg dashboard.Config
	var port uint16
	var open bool
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open a live, read-only page about the cluster",
		Long:  "Serve a live, read-only page on 127.0.0.1, with your own permissions, until interrupted. Each link that it prints works once.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.API, err = t.config(); err != nil {
				return err
			}
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return fmt.Errorf("%w; choose another --port", err)
			}
			defer listener.Close()
			first, forget := true, func() {}
			defer func() { forget() }()
			cfg.Port, cfg.Home = listener.Addr().(*net.TCPAddr).Port, t.namespace()
			cfg.Invite = func(link string) {
				if forget(); !first {
					progress("That link is used. For another browser:")
				} else if progress("Open this link, which works once. Ctrl-C ends the dashboard."); open {
					forget = browse(link)
				}
				first = false
				fmt.Fprintln(cmd.OutOrStdout(), link)
			}
			handler, err := dashboard.New(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
			defer context.AfterFunc(cmd.Context(), func() { server.Close() })()
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	t.bind(cmd)
	cmd.Flags().StringVarP(&cfg.Namespace, "namespace", "n", "", "show only this `NAMESPACE` (default: all that you may see)")
	cmd.Flags().Uint16Var(&port, "port", 0, "the `PORT` of 127.0.0.1 (default: any free one)")
	cmd.Flags().BoolVar(&open, "open", true, "start the desktop's browser, unless run as root")
	return cmd
}

// browse does its best to open a link. The link goes in a private file, since every user can read a command line.
func browse(link string) (forget func()) {
	if os.Geteuid() == 0 || os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "" {
		return func() {}
	}
	file, err := os.CreateTemp("", "proa-dashboard-*.html")
	if err != nil {
		return func() {}
	}
	fmt.Fprintf(file, `<meta http-equiv="refresh" content="0; url=%s">`, html.EscapeString(link))
	file.Close()
	go func() { _ = exec.Command("xdg-open", file.Name()).Run() }() // The link is printed too.
	return func() { os.Remove(file.Name()) }
}
