package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/why"
)

const whyPatience = time.Minute

func whyCommand(where *location) *cobra.Command {
	t := &target{where: where}
	var output format
	var request why.Request
	cmd := &cobra.Command{
		Use:     "why KIND/NAME | --from POD --to SERVICE:PORT",
		Short:   "Say why an object is unwell, or what would become of a request",
		Example: "  proa why -n shop deployment/web\n  proa why --from web-0 --to cart:80 --method POST --path /items",
		Args:    cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, name, _ := strings.Cut(strings.Join(args, "/"), "/")
			predicting := request.From+request.To+request.Method+request.Path != "" || len(request.Headers) > 0
			if predicting && (len(args) > 0 || request.From == "" || request.To == "") || !predicting && (kind == "" || name == "") {
				return errors.New("give either KIND/NAME, such as deployment/web, or both --from POD and --to SERVICE:PORT")
			}
			config, err := t.config()
			if err != nil {
				return err
			}
			cluster, err := why.New(config)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), whyPatience)
			defer cancel()
			if request.Namespace = cmp.Or(request.Namespace, t.namespace()); predicting {
				prediction, err := cluster.Predict(ctx, request)
				return printAnswer(cmd.OutOrStdout(), output, prediction, err)
			}
			answer, err := cluster.Explain(ctx, request.Namespace, kind, name)
			return printAnswer(cmd.OutOrStdout(), output, answer, err)
		},
	}
	t.bind(cmd)
	output.bind(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&request.Namespace, "namespace", "n", "", "the `NAMESPACE` of the object or the client (default: as kubectl)")
	flags.StringVar(&request.From, "from", "", "the `POD` that would send a request")
	flags.StringVar(&request.To, "to", "", "its destination, as `SERVICE:PORT`, SERVICE.NAMESPACE:PORT or ADDRESS:PORT")
	flags.StringVarP(&request.Method, "method", "X", "", "its `METHOD` (default GET)")
	flags.StringVar(&request.Path, "path", "", "its `PATH`, with any query (default /)")
	flags.StringArrayVarP(&request.Headers, "header", "H", nil, "one of its headers, as `'Name: value'`")
	return cmd
}

func printAnswer[T fmt.Stringer](out io.Writer, output format, answer T, err error) error {
	if err != nil {
		return err
	} else if output.json {
		return printJSON(out, answer)
	}
	_, err = io.WriteString(out, answer.String())
	return err
}
