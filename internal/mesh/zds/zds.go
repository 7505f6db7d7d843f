// Package zds hands pods from a node to its proxy, by ztunnel's protocol.
//
// The node listens and the proxy connects. The node sends all its pods, each
// with a descriptor of its network namespace, then says that the list is
// complete, and from then on sends changes. Each message is acknowledged before
// the next is sent. A proxy that loses the node keeps serving the pods it has.
//
// During an upgrade several proxies are connected. New pods go to the latest,
// and deletions to all.
package zds

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

// Socket is the name of the socket in a node's run directory.
const Socket = "zds.sock"

const (
	network    = "unixpacket"
	maxMessage = 16 << 10
)

// A Workload is a pod, as far as its proxy needs to be told.
type Workload struct {
	UID, Namespace, Name, ServiceAccount string
}

func send(conn *net.UnixConn, message proto.Message, file *os.File) error {
	data, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_, _, err = conn.WriteMsgUnix(data, rights, nil)
	return err
}

// receive reads one message, and returns the file that came with it, if any.
func receive(conn *net.UnixConn, into proto.Message) (*os.File, error) {
	data, control := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	n, controlLen, flags, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return nil, err
	}
	file := fileIn(control[:controlLen])
	switch {
	case n == 0:
		err = io.EOF
	case flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0:
		err = errors.New("a message was cut short")
	default:
		err = proto.Unmarshal(data[:n], into)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func fileIn(control []byte) *os.File {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil
	}
	for _, extra := range fds[1:] {
		unix.Close(extra)
	}
	return os.NewFile(uintptr(fds[0]), "network namespace")
}
