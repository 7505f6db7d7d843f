package access

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// A message is an encoded protocol buffer. Its fields are named by number.
type message []byte

func (m message) with(number protowire.Number, value message) message {
	return protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), value)
}

// withText mends the text, since a reader refuses a whole message for one bad byte.
func (m message) withText(number protowire.Number, value string) message {
	return m.with(number, message(strings.ToValidUTF8(value, "!")))
}

func (m message) withNumber(number protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, number, protowire.VarintType), value)
}

// walk visits each encoded value, and reports whether the message was whole.
func (m message) walk(visit func(protowire.Number, protowire.Type, []byte)) bool {
	for len(m) > 0 {
		number, kind, length := protowire.ConsumeField(m)
		if length < 0 {
			return false
		}
		_, _, tag := protowire.ConsumeTag(m)
		visit(number, kind, m[tag:length])
		m = m[length:]
	}
	return true
}

func (m message) valid() bool { return m.walk(func(protowire.Number, protowire.Type, []byte) {}) }

// fields returns the messages or strings of a repeated field.
func (m message) fields(want protowire.Number) (values []message) {
	m.walk(func(number protowire.Number, kind protowire.Type, encoded []byte) {
		if number == want && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(encoded)
			values = append(values, value)
		}
	})
	return values
}

// field is empty if the field is unset.
func (m message) field(want protowire.Number) message { return slices.Concat(m.fields(want)...) }

func (m message) number(want protowire.Number) (value uint64) {
	m.walk(func(number protowire.Number, kind protowire.Type, encoded []byte) {
		if number == want && kind == protowire.VarintType {
			value, _ = protowire.ConsumeVarint(encoded)
		}
	})
	return value
}
