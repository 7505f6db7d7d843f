package cni

import (
	"testing"

	"github.com/containernetworking/cni/libcni"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"cniVersion":"1.0.0","name":"a","plugins":[{"type":"bridge","ipam":{"type":"host-local"}}]}`), true)
	f.Add([]byte("\ufeff{\"cniVersion\":\"0.4.0\",\r\n\"name\":\"a\",\"type\":\"bridge\"}"), false)
	f.Fuzz(func(t *testing.T, text []byte, list bool) {
		network, err := parse(text, list)
		if err != nil {
			return
		}
		if _, err := libcni.NetworkConfFromBytes(network.Bytes); err != nil {
			t.Fatalf("a pod could be connected by it, and not disconnected: %v", err)
		}
	})
}
