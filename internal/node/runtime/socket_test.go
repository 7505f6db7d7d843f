package runtime_test

import (
	"bytes"
	"context"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/crisocket"
)

func TestTheSocket(t *testing.T) {
	n := newNode(t)
	socket := filepath.Join(n.cfg.RunDir, "cri.sock")
	ctx, cancel := context.WithCancel(n.ctx)
	served := make(chan error)
	go func() { served <- crisocket.Serve(ctx, socket, n.Runtime) }()
	conn := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
	defer conn.Close()
	client, c := cri.NewRuntimeServiceClient(conn), n.run(n.pod(), idle)
	equal(t, "images", len(must(cri.NewImageServiceClient(conn).ListImages(ctx, &cri.ListImagesRequest{})).Images), 1)
	equal(t, "mode", must(os.Stat(socket)).Mode().Perm(), 0o600)

	address := must(client.Exec(ctx, &cri.ExecRequest{ContainerId: c[:13], Cmd: []string{"sh", "-c", "cat; exit 4"}, Stdin: true, Stdout: true})).Url
	command := must(remotecommand.NewSPDYExecutor(&rest.Config{}, "POST", must(url.Parse(address))))
	var output bytes.Buffer
	streams := remotecommand.StreamOptions{Stdin: strings.NewReader("hello"), Stdout: &output}
	wantError(t, command.StreamWithContext(ctx, streams), "exit code 4")
	equal(t, "output", output.String(), "hello")
	wantError(t, command.StreamWithContext(ctx, streams), "404") // the address works once
	_, err := client.Attach(ctx, &cri.AttachRequest{ContainerId: "absent", Stdout: true})
	wantError(t, err, "not found")
	cancel()
	n.check(<-served)
}
