package access

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"cluster.local/proa/internal/mesh/http1"
)

const checkMethod = "/envoy.service.auth.v3.Authorization/Check"

// check asks an authorizer by Envoy's gRPC service. Its messages are spelt out
// here, since the generated types would cost every proxy megabytes.
func (s *Services) check(ctx context.Context, address string, r *Request) (Verdict, error) {
	question := checkRequest(r)
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(question))), question...)
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+checkMethod, bytes.NewReader(frame))
	if err != nil {
		return Verdict{}, err
	}
	call.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	answer, err := s.grpc.RoundTrip(call)
	if err != nil {
		return Verdict{}, err
	}
	defer answer.Body.Close()
	if frame, err = io.ReadAll(io.LimitReader(answer.Body, maxDocument)); err != nil {
		return Verdict{}, err
	}
	if answer.Trailer.Get("Grpc-Status") != "0" || len(frame) < 5 || frame[0] != 0 || int(binary.BigEndian.Uint32(frame[1:])) != len(frame)-5 {
		return Verdict{}, errors.New("the authorizer gave no answer")
	}
	return obey(frame[5:], r)
}

// checkRequest writes a CheckRequest.
func checkRequest(r *Request) message {
	target := r.Path
	if r.Query != "" {
		target += "?" + r.Query
	}
	headers := map[string]string{":method": r.Method, ":path": target, ":authority": r.Host}
	for _, f := range r.Header {
		name := strings.ToLower(f.Name)
		switch before, repeated := headers[name]; {
		case !repeated:
			headers[name] = f.Value
		case name == "cookie":
			headers[name] = before + "; " + f.Value
		default:
			headers[name] = before + "," + f.Value
		}
	}
	request := message{}.withText(1, headers["x-request-id"]).withText(2, r.Method).withText(4, target).withText(5, r.Host).withText(6, headers["x-forwarded-proto"])
	for name, value := range headers {
		request = request.with(3, message{}.withText(1, name).withText(2, value))
	}
	peer := func(address netip.AddrPort, principal string) message {
		socket := message{}.withText(2, address.Addr().String()).withNumber(3, uint64(address.Port()))
		return message{}.with(1, message{}.with(1, socket)).withText(4, principal)
	}
	return message{}.with(1, message{}.with(1, peer(r.Source, r.Identity)).with(2, peer(r.Destination, "")).with(4, message{}.with(2, request)))
}

// obey reads a CheckResponse, and changes a request that it admits.
func obey(answer message, r *Request) (v Verdict, err error) {
	if !answer.valid() || !answer.field(1).valid() {
		return v, errors.New("the authorizer's answer cannot be read")
	}
	if answer.field(1).number(1) != 0 {
		denied := answer.field(2)
		if v.Status = int(denied.field(1).number(1)); v.Status < http.StatusOK || v.Status > 599 {
			v.Status = http.StatusForbidden
		}
		v.Body = string(denied.field(3))
		setHeaders(&v.Header, denied.fields(2))
		return v, nil
	}
	ok := answer.field(3)
	setHeaders(&r.Header, ok.fields(2))
	for _, name := range ok.fields(5) {
		r.Header.DelLike(string(name))
	}
	setHeaders(&v.Header, ok.fields(6))
	if set, removed := ok.fields(7), ok.fields(8); len(set)+len(removed) > 0 {
		query, _ := url.ParseQuery(r.Query) // what cannot be read is dropped
		for _, parameter := range set {
			query.Set(string(parameter.field(1)), string(parameter.field(2)))
		}
		for _, name := range removed {
			query.Del(string(name))
		}
		r.Query = query.Encode()
	}
	return v, nil
}

// setHeaders applies HeaderValueOptions. Each replaces what the header had, unless it says to append.
func setHeaders(header *http1.Header, options []message) {
	for _, option := range options {
		if option.field(2).number(1) == 0 {
			header.DelLike(string(option.field(1).field(1)))
		}
	}
	for _, option := range options {
		h := option.field(1)
		header.Add(string(h.field(1)), cmp.Or(string(h.field(2)), string(h.field(3))))
	}
}
