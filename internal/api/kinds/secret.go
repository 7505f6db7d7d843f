package kinds

import (
	"cmp"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func secrets() row {
	return kind[*corev1.Secret]{
		Plural:         "secrets",
		Default:        defaultSecret,
		Validate:       validateSecret,
		ValidateUpdate: validateSecretUpdate,
		Fields:         func(s *corev1.Secret) fields.Set { return fields.Set{"type": string(s.Type)} },
		Columns: columns(
			text("Type", func(s *corev1.Secret) string { return string(s.Type) }),
			number("Data", func(s *corev1.Secret) int { return len(s.Data) })),
	}
}

func defaultSecret(s *corev1.Secret) {
	s.Type = cmp.Or(s.Type, corev1.SecretTypeOpaque)
	for key, value := range s.StringData {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data[key] = []byte(value)
	}
	s.StringData = nil
}

func validateSecret(f check.Field, s *corev1.Secret) {
	data := f.At("data")
	if validateData(data, s.Data) > corev1.MaxSecretSize {
		f.Add(field.TooLong(data.Path(), "", corev1.MaxSecretSize))
	}
	has := func(key string) bool { _, ok := s.Data[key]; return ok }
	need := func(key string) bool {
		if !has(key) {
			data.Key(key).Required("")
		}
		return has(key)
	}
	needJSON := func(key string) {
		if need(key) && json.Unmarshal(s.Data[key], &map[string]json.RawMessage{}) != nil {
			data.Key(key).Invalid("<secret contents redacted>", "must be a JSON object")
		}
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		f.At("metadata", "annotations").Key(corev1.ServiceAccountNameKey).Present(s.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		needJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		needJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if !has(corev1.BasicAuthUsernameKey) && !has(corev1.BasicAuthPasswordKey) {
			need(corev1.BasicAuthUsernameKey)
			need(corev1.BasicAuthPasswordKey)
		}
	case corev1.SecretTypeSSHAuth:
		data.Key(corev1.SSHAuthPrivateKey).Present(string(s.Data[corev1.SSHAuthPrivateKey]))
	case corev1.SecretTypeTLS:
		need(corev1.TLSCertKey)
		need(corev1.TLSPrivateKeyKey)
	}
}

func validateSecretUpdate(f check.Field, s, old *corev1.Secret) {
	check.Immutable(f.At("type"), s.Type, old.Type)
	if ptr.Deref(old.Immutable, false) {
		keepFrozen(f.At("immutable"), s.Immutable, old.Immutable)
		keepFrozen(f.At("data"), s.Data, old.Data)
	}
}
