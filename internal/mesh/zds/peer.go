package zds

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"cluster.local/proa/internal/mesh/wire/zdspb"
)

// ackTimeout is how long a proxy may take over a message before it is dropped.
const ackTimeout = 15 * time.Second

// errLost marks a failure of the connection, as opposed to a refusal.
var errLost = errors.New("the proxy has gone")

// A peer is the node's connection to one proxy. It is used under the server's lock.
type peer struct {
	conn *net.UnixConn
	acks chan *zdspb.WorkloadResponse
	gone chan struct{}
	has  map[string]Pod // by UID
}

// meet awaits the proxy's hello.
func meet(conn *net.UnixConn) (*peer, error) {
	var hello zdspb.ZdsHello
	if err := conn.SetReadDeadline(time.Now().Add(ackTimeout)); err != nil {
		return nil, err
	}
	file, err := receive(conn, &hello)
	if file.Close(); err != nil {
		return nil, err
	}
	if hello.Version != zdspb.Version_V1 {
		return nil, fmt.Errorf("it speaks version %d of ZDS, not 1", hello.Version)
	}
	if err := conn.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	p := &peer{conn: conn, acks: make(chan *zdspb.WorkloadResponse, 1), gone: make(chan struct{}), has: map[string]Pod{}}
	go p.listen()
	return p, nil
}

// listen notices at once when the proxy goes, even if nothing is asked of it.
func (p *peer) listen() {
	defer close(p.gone)
	defer p.conn.Close()
	for {
		response := &zdspb.WorkloadResponse{}
		file, err := receive(p.conn, response)
		if file.Close(); err != nil {
			return
		}
		select {
		case p.acks <- response:
		default:
			return // it answers what was not asked
		}
	}
}

func (p *peer) add(pod Pod, namespace *os.File) error {
	info := &zdspb.WorkloadInfo{Name: pod.Name, Namespace: pod.Namespace, ServiceAccount: pod.ServiceAccount}
	err := p.call(&zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Add{Add: &zdspb.AddWorkload{Uid: pod.UID, WorkloadInfo: info}}}, namespace)
	if err == nil {
		p.has[pod.UID] = pod
	}
	return err
}

func (p *peer) keep(pod Pod) error {
	p.has[pod.UID] = pod
	return p.call(&zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Keep{Keep: &zdspb.KeepWorkload{Uid: pod.UID}}}, nil)
}

func (p *peer) delete(uid string) error {
	delete(p.has, uid)
	return p.call(&zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Del{Del: &zdspb.DelWorkload{Uid: uid}}}, nil)
}

func (p *peer) endSnapshot() error {
	return p.call(&zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_SnapshotSent{SnapshotSent: &zdspb.SnapshotSent{}}}, nil)
}

// call sends a request and waits for its acknowledgement.
func (p *peer) call(request *zdspb.WorkloadRequest, file *os.File) error {
	deadline := time.Now().Add(ackTimeout)
	err := p.conn.SetWriteDeadline(deadline)
	if err == nil {
		err = send(p.conn, request, file)
	}
	if err == nil {
		select {
		case response := <-p.acks:
			if text := response.GetAck().GetError(); text != "" {
				return fmt.Errorf("proxy: %s", text)
			}
			return nil
		case <-p.gone:
			err = net.ErrClosed
		case <-time.After(time.Until(deadline)):
			err = os.ErrDeadlineExceeded
		}
	}
	p.conn.Close() // a late acknowledgement must not pass for the next one
	return fmt.Errorf("%w: %w", errLost, err)
}
