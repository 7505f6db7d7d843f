package server

import (
	"context"
	"maps"
	"os"
	"path/filepath"

	"cluster.local/proa/internal/api"
)

// Where the API's configuration files are looked for, below a server's data directory.
const (
	authenticationFile = "config/authentication.yaml"
	auditPolicyFile    = "config/audit-policy.yaml"
	encryptionFile     = "config/encryption.yaml"
)

// Files are the paths of the API's optional configuration files.
type Files struct{ Authentication, AuditPolicy, Encryption string }

// ByPlace returns the paths that are set, by each file's place in a data directory.
func (f Files) ByPlace() map[string]string {
	paths := map[string]string{authenticationFile: f.Authentication, auditPolicyFile: f.AuditPolicy, encryptionFile: f.Encryption}
	maps.DeleteFunc(paths, func(_, path string) bool { return path == "" })
	return paths
}

// Check says what is wrong with the files.
func (f Files) Check(ctx context.Context) error {
	return api.Config{AuthenticationConfig: f.Authentication, AuditPolicy: f.AuditPolicy, EncryptionConfig: f.Encryption}.CheckFiles(ctx)
}

// within fills the gaps with the files that a data directory has.
func (f Files) within(dataDir string) Files {
	fill := func(path, place string) string {
		if _, err := os.Lstat(filepath.Join(dataDir, place)); path != "" || os.IsNotExist(err) {
			return path
		}
		return filepath.Join(dataDir, place)
	}
	return Files{fill(f.Authentication, authenticationFile), fill(f.AuditPolicy, auditPolicyFile), fill(f.Encryption, encryptionFile)}
}
