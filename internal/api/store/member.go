package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"cluster.local/proa/internal/await"
)

// ErrRemoved reports that the other members have dropped this one.
var ErrRemoved = errors.New("this server was removed from its cluster; `proa down --purge` lets the machine join anew")

// ErrMember refuses a member that has lost its log, and with it the promises that it made.
var ErrMember = errors.New("this server has no data, and the cluster knows it already")

// A Member is one of the embedded etcd's.
type Member struct {
	ID  uint64
	URL string
}

func peerURL(address netip.AddrPort) url.URL { return url.URL{Scheme: "https", Host: address.String()} }

// start starts a member that has peers or expects them, and returns once it votes
// in a cluster that has a leader. That takes as long as the quorum does.
func (p *Peering) start(ctx context.Context, dir string, log *slog.Logger) (*embed.Etcd, error) {
	cfg, own := memberConfig(dir), peerURL(p.Address)
	cfg.Name, cfg.InitialCluster = p.Name, p.Name+"="+own.String()
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = []url.URL{own}, []url.URL{own}
	cfg.PeerTLSInfo = transport.TLSInfo{
		CertFile: p.Identity, KeyFile: p.Identity, TrustedCAFile: p.CA, ClientCertAuth: true,
		SkipClientSANVerify: true, // A machine need not dial from the address that it listens on.
	}
	cfg.TlsMinVersion = "TLS1.3"
	cfg.TickMs, cfg.ElectionMs, cfg.SnapshotCatchUpEntries = 100, 1000, 2000
	// etcd's own check would hold each server back for five seconds after the last.
	// Adding a learner cannot cost the quorum, and Remove has a check of its own.
	cfg.StrictReconfigCheck, cfg.MaxLearners = false, 8

	ready := func(member *embed.Etcd) error {
		defer time.AfterFunc(readTimeout, func() { log.Warn("waiting for a majority of the servers to answer", "port", p.Address.Port()) }).Stop()
		if err := campaign(ctx, member.Server, cfg.IsNewCluster()); err != nil {
			return err
		}
		return takePlace(ctx, member.Server, own.String())
	}
	joining := func() bool { return p.Join != nil && !wal.Exist(filepath.Join(dir, "member", "wal")) }
	if !joining() {
		return startMember(cfg, log, ready)
	}
	cfg.ClusterState = embed.ClusterStateFlagExisting
	for tries := 1; ; tries++ { // The members change if another server joins meanwhile.
		members, err := p.Join(ctx)
		if err != nil {
			return nil, err
		}
		cfg.InitialCluster = p.Name + "=" + own.String()
		for _, m := range members {
			if m.URL != own.String() {
				cfg.InitialCluster += "," + strconv.FormatUint(m.ID, 16) + "=" + m.URL
			}
		}
		if member, err := startMember(cfg, log, ready); err == nil || !joining() || tries == 5 || !await.Pause(ctx, rand.N(time.Second)) {
			return member, err
		}
	}
}

// takePlace tells the peers where this member listens, and gets it its vote.
func takePlace(ctx context.Context, server *etcdserver.EtcdServer, own string) error {
	step := func() (done bool, err error) {
		ctx, cancel := context.WithTimeout(ctx, time.Second) // A change is dropped while another is under way.
		defer cancel()
		switch self := server.Cluster().Member(server.MemberID()); {
		case self == nil:
			err = ErrRemoved
		case !slices.Equal(self.PeerURLs, []string{own}):
			self.PeerURLs = []string{own}
			_, err = server.UpdateMember(ctx, *self)
		case self.IsLearner:
			_, err = server.PromoteMember(ctx, uint64(self.ID)) // refused until it has caught up
		default:
			return true, nil
		}
		return false, err
	}
	for {
		if done, err := step(); done || errors.Is(err, ErrRemoved) || errors.Is(err, membership.ErrPeerURLexists) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-server.StopNotify():
			return ErrRemoved
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// AddMember makes room for a server that is about to start, as a learner, and
// returns all members. Asking again changes nothing.
func (s *Store) AddMember(ctx context.Context, self Server) (members []Member, err error) {
	if s.member == nil || !s.shared {
		return nil, errors.New("this cluster's store takes no members")
	}
	// A new etcd may take four seconds to settle its version, and a newcomer refuses it until then.
	for s.member.Server.ClusterVersion() == nil {
		if !await.Pause(ctx, retryPause) {
			return nil, ctx.Err()
		}
	}
	own, known := peerURL(self.Peer), s.memberOf(self)
	if known != nil && known.IsStarted() {
		return nil, fmt.Errorf("%w as %s; run `proa node rm %[2]s` first", ErrMember, known.Name)
	}
	// The record comes first, so that a join that is cut short can be removed.
	if err = s.record(ctx, self); err == nil && known == nil {
		_, err = s.client.MemberAddAsLearner(ctx, []string{own.String()})
	}
	for _, m := range s.member.Server.Cluster().Members() {
		members = append(members, Member{uint64(m.ID), m.PeerURLs[0]})
	}
	return members, err
}

// memberOf returns a server's member. One that has never started has no name yet.
func (s *Store) memberOf(server Server) *membership.Member {
	own := peerURL(server.Peer)
	for _, m := range s.member.Server.Cluster().Members() {
		if m.Name == server.Name || slices.Contains(m.PeerURLs, own.String()) {
			return m
		}
	}
	return nil
}

// Remove drops a server from the roster and from the embedded etcd, unless the
// others could not go on without it. It calls last while the store is sure to answer.
func (s *Store) Remove(ctx context.Context, name string, last func() error) error {
	roster, err := s.Servers(ctx)
	if err != nil {
		return err
	}
	gone := Server{Name: name}
	if i := slices.IndexFunc(roster, func(server Server) bool { return server.Name == name }); i >= 0 {
		gone, roster = roster[i], slices.Delete(slices.Clone(roster), i, i+1)
	} else if s.member == nil || !s.shared || s.memberOf(gone) == nil {
		return last()
	}
	if err := s.checkRemoval(gone, roster); err != nil {
		return err
	}
	drop := func() error {
		if s.member == nil || s.memberOf(gone) == nil {
			return nil
		}
		return s.dropMember(ctx, s.memberOf(gone), roster)
	}
	steps := []func() error{drop, func() error { return s.forget(ctx, name) }, last}
	if s.member != nil && s.member.Server.Cfg.Name == name {
		steps = append(steps[1:], drop) // Its own member can write nothing once it is dropped.
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) checkRemoval(gone Server, rest Roster) error {
	voters, live := 0, 0
	for _, server := range rest {
		if s.member != nil {
			if m := s.memberOf(server); m == nil || m.IsLearner {
				continue
			}
		}
		if voters++; server.Live {
			live++
		}
	}
	if live == 0 || s.member != nil && live <= voters/2 {
		return fmt.Errorf("without %s, %d of %d servers would be running, which is too few; start or add another first", gone.Name, live, voters)
	}
	return nil
}

func (s *Store) dropMember(ctx context.Context, m *membership.Member, rest Roster) (err error) {
	server := s.member.Server
	try := func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // A change is dropped during an election.
		defer cancel()
		for _, other := range rest {
			if heir := s.memberOf(other); server.Leader() == m.ID && other.Live && heir != nil {
				_ = server.MoveLeader(ctx, uint64(m.ID), uint64(heir.ID)) // Without it the others hold an election.
			}
		}
		_, err := server.RemoveMember(ctx, uint64(m.ID))
		return err
	}
	for range 5 {
		// A member may hear of its own removal from a peer first, and then stops.
		if err = try(); err == nil || server.IsIDRemoved(uint64(m.ID)) || m.ID == server.MemberID() && isClosed(server.StoppingNotify()) {
			return nil
		}
	}
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
