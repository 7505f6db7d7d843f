package route

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// fill sets every string below a value, wherever a later field may put one.
func fill(v reflect.Value, text, key string, depth int) {
	if pair, ok := v.Addr().Interface().(*KeyPair); ok {
		*pair = KeyPair{text, key}
		return
	}
	switch kind := v.Kind(); {
	case !v.CanSet() || depth > 24:
	case kind == reflect.String:
		v.SetString(text)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text, key, depth+1)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text, key, depth+1)
	case kind == reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		fill(element, text, key, depth+1)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), element)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				fill(v.Field(i), text, key, depth+1)
			}
		}
	}
}

func encoded(t *testing.T, text, key string) []byte {
	t.Helper()
	var config Config
	fill(reflect.ValueOf(&config).Elem(), text, key, 0)
	data, err := json.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestKeysAreHiddenAndNothingElse(t *testing.T) {
	for _, text := range []string{"", "plain", `\`, `"`, `\"`, "privateKey", `"privateKey":"`, `","privateKey":"x`} {
		for _, key := range []string{"-----BEGIN PRIVATE KEY-----\r\nsecret\r\n", "c2VjcmV0", "\x30\x82\xff\"secret\\"} {
			whole, want := encoded(t, text, key), encoded(t, text, "(hidden)")
			if got := WithoutKeys(whole); string(got) != string(want) || string(got) == string(whole) {
				t.Errorf("with the key %q beside %q, got %s", key, text, got)
			}
		}
	}
}

func TestAKeyInACertificatesPlaceIsHidden(t *testing.T) {
	for _, kind := range []string{"", "RSA ", "EC ", "ENCRYPTED ", "OPENSSH "} {
		both := "-----BEGIN CERTIFICATE-----\npublic\n-----END CERTIFICATE-----\n-----BEGIN " + kind + "PRIVATE KEY-----\ns3cret\n"
		if got := WithoutKeys(encoded(t, both, both)); strings.Contains(string(got), "s3cret") || !json.Valid(got) {
			t.Errorf("%sPRIVATE KEY: got %s", kind, got)
		}
	}
}
