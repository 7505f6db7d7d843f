package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
)

// PullSocket is the name, in the relay's run directory, of the socket for image
// pulls. A node sends a line with HOST:PORT. The relay answers with an empty
// line and then the connection's bytes, or with a line that says what failed.
const PullSocket = "pull.sock"

// Dialer returns a function that makes TCP connections as the host would,
// through the relay that listens at the Unix socket.
func Dialer(socket string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, fmt.Errorf("the cluster's relay is not running; `proa up` starts it: %w", err)
		}
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		fmt.Fprintln(conn, address)
		failure, err := readLine(conn)
		if err == nil && failure != "" {
			err = errors.New(failure)
		}
		if err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
}

func dialRequested(ctx context.Context, node net.Conn) (net.Conn, error) {
	address, err := readLine(node)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		fmt.Fprintln(node, err)
		return nil, err
	}
	fmt.Fprintln(node)
	return conn, nil
}

// readLine reads byte by byte, so as to take nothing of what follows.
func readLine(r io.Reader) (string, error) {
	const longest = 1024
	line := make([]byte, longest)
	for n := range line {
		if _, err := io.ReadFull(r, line[n:n+1]); err != nil {
			return "", err
		}
		if line[n] == '\n' {
			return string(line[:n]), nil
		}
	}
	return "", fmt.Errorf("a line of more than %d bytes", longest)
}
