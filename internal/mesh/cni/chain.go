package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

// A list is the text of a .conflist, and where its plugins are in it. It is
// edited as text, so that all that is not ours stays as it was written.
type list struct {
	text    []byte
	plugins []entry
}

type entry struct {
	start, end int
	ours       bool
}

func withoutMark(text []byte) []byte { return bytes.TrimLeft(text, "\ufeff") }

func parseList(text []byte) (list, error) {
	l := list{text: withoutMark(text)}
	if err := json.Unmarshal(l.text, new(map[string]json.RawMessage)); err != nil {
		return l, err
	}
	decoder := json.NewDecoder(bytes.NewReader(l.text))
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var value json.RawMessage
		key, keyErr := decoder.Token()
		if err = errors.Join(keyErr, decoder.Decode(&value)); err == nil && key == "plugins" {
			l.plugins, err = entries(value, int(decoder.InputOffset())-len(value))
		}
	}
	if err == nil && !slices.ContainsFunc(l.plugins, func(e entry) bool { return !e.ours }) {
		err = errors.New("it has no plugin that connects pods")
	}
	return l, err
}

func entries(array []byte, offset int) (found []entry, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(array))
	if opening, _ := decoder.Token(); opening != json.Delim('[') {
		return nil, errors.New("its plugins are not a list")
	}
	for decoder.More() {
		var text json.RawMessage
		var fields struct{ Type string }
		if decoder.Decode(&text) != nil || json.Unmarshal(text, &fields) != nil || fields.Type == "" {
			return nil, errors.New("one of its plugins has no type")
		}
		end := offset + int(decoder.InputOffset())
		found = append(found, entry{end - len(text), end, fields.Type == plugin.Name})
	}
	return found, nil
}

// with returns the text with ours as its last plugin, or without ours if that is nil.
func (l list) with(ours []byte) []byte {
	text := slices.Clone(l.text[:l.plugins[0].start])
	first := true
	for i, e := range l.plugins {
		if e.ours {
			continue
		}
		if !first {
			text = append(text, l.text[l.plugins[i-1].end:e.start]...)
		}
		text, first = append(text, l.text[e.start:e.end]...), false
	}
	if ours != nil {
		text = append(append(text, ",\n    "...), ours...)
	}
	return append(text, l.text[l.plugins[len(l.plugins)-1].end:]...)
}

// parseSingle makes a list of the text of a .conf.
func parseSingle(text []byte) (list, error) {
	var network struct {
		CNIVersion string            `json:"cniVersion,omitempty"`
		Name       string            `json:"name"`
		Plugins    []json.RawMessage `json:"plugins"`
	}
	if err := json.Unmarshal(withoutMark(text), &network); err != nil {
		return list{}, err
	}
	network.Plugins = []json.RawMessage{withoutMark(text)}
	text, err := json.MarshalIndent(network, "", "  ")
	if err != nil {
		return list{}, err
	}
	return parseList(append(text, '\n'))
}
