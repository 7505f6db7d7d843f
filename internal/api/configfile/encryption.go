package configfile

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"
)

// Encryption reads an EncryptionConfiguration and returns each resource's
// transformer, or nil for an empty path. Connections to a KMS last until ctx ends.
func Encryption(ctx context.Context, path, serverID string) (func(schema.GroupResource) value.Transformer, error) {
	if path == "" {
		return nil, nil
	}
	loaded, err := loadEncryption(ctx, path, serverID)
	if err != nil {
		return nil, fmt.Errorf("read the encryption configuration %s: %w", path, err)
	}
	return encryptionconfig.StaticTransformers(loaded.Transformers).TransformerForResource, nil
}

func loadEncryption(ctx context.Context, path, serverID string) (*encryptionconfig.EncryptionConfiguration, error) {
	_, document, err := Read[*apiserver.EncryptionConfiguration](path)
	if err != nil {
		return nil, err
	}
	// Upstream's loader takes only a path, and the keys must not reach a disk.
	fd, err := unix.MemfdCreate("encryption", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	clean := os.NewFile(uintptr(fd), fmt.Sprintf("/proc/self/fd/%d", fd))
	defer clean.Close()
	if _, err := clean.Write(document); err != nil {
		return nil, err
	}
	return encryptionconfig.LoadEncryptionConfig(ctx, clean.Name(), false, serverID)
}
