package xds

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// TapPort is where a sidecar takes questions, on its pod's loopback address.
const TapPort = 15004

const tapPatience = 5 * time.Second

// Relay passes an application's streams on to the control plane, under the credentials of upstream.
func Relay(server grpc.ServiceRegistrar, upstream grpc.ClientConnInterface) {
	register(server, func(near grpc.ServerStream, name string) error {
		far, err := open(near.Context(), upstream, name)
		if err != nil {
			return err
		}
		go func() {
			_ = forward(far, near) // The other direction meets the reason.
			_ = far.CloseSend()
		}()
		return forward(near, far)
	})
}

type messenger interface {
	SendMsg(message any) error
	RecvMsg(message any) error
}

func forward(to, from messenger) (err error) {
	for err == nil {
		var message emptypb.Empty // which keeps the fields that it does not know
		if err = from.RecvMsg(&message); err == nil {
			err = to.SendMsg(&message)
		}
	}
	return err
}

// Tap passes on questions about clients, one at a time. Each has a stream of
// its own, so none can disturb the sidecar's or the application's.
func Tap(server grpc.ServiceRegistrar, upstream grpc.ClientConnInterface) {
	turn := make(chan struct{}, 1)
	ask := func(ctx context.Context, request *xdspb.DiscoveryRequest) (*xdspb.DiscoveryResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, tapPatience)
		defer cancel()
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
			return exchange(ctx, upstream, request)
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
	register(server, func(near grpc.ServerStream, name string) error {
		for {
			request := &xdspb.DiscoveryRequest{}
			if err := near.RecvMsg(request); err != nil {
				return err
			} else if name != worldStream || !strings.HasPrefix(request.TypeUrl, DebugPrefix) {
				return status.Error(codes.InvalidArgument, "this port takes only requests for "+DebugPrefix)
			} else if request.ResponseNonce == debugNonce {
				continue
			}
			response, err := ask(near.Context(), request)
			if err == nil {
				err = near.SendMsg(response)
			}
			if err != nil {
				return err
			}
		}
	})
}
