package grid

import (
	"context"
	"errors"
)

// A Code is the kind of an error, which crosses the connection with its text.
// Test for one with errors.Is.
type Code uint8

// The codes. Their numbers are part of the protocol.
const (
	Failed      Code = iota // the handler's own error, of no other kind
	Unavailable             // the connection has ended, or the peer is too busy
	NoHandler
	Invalid
	Denied
	Canceled
	TimedOut
)

func (c Code) Error() string {
	names := [...]string{"failed", "unavailable", "no handler", "invalid", "denied", "canceled", "timed out"}
	if int(c) < len(names) {
		return names[c]
	}
	return names[Failed]
}

// An Error is why a call or a stream failed.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Is matches the error's code, and the error of a context that the code stands for.
func (e *Error) Is(target error) bool {
	return target == e.Code || e.Code == Canceled && target == context.Canceled || e.Code == TimedOut && target == context.DeadlineExceeded
}

const maxErrorText = 4 << 10

func encodeError(err error) []byte {
	var code Code
	var typed *Error
	switch {
	case errors.As(err, &typed):
		code = typed.Code
	case errors.As(err, &code):
	case errors.Is(err, context.Canceled):
		code = Canceled
	case errors.Is(err, context.DeadlineExceeded):
		code = TimedOut
	}
	text := err.Error()
	return append([]byte{byte(code)}, text[:min(len(text), maxErrorText)]...)
}

func decodeError(payload []byte) error {
	if len(payload) == 0 {
		return Failed
	}
	return &Error{Code(payload[0]), string(payload[1:])}
}
