package api

import (
	"context"

	"cluster.local/proa/internal/api/authn"
	"cluster.local/proa/internal/api/configfile"
)

// CheckFiles says what is wrong with the configuration files, and starts nothing.
func (c Config) CheckFiles(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := authn.Check(c.AuthenticationConfig); err != nil {
		return err
	}
	if _, err := configfile.Encryption(ctx, c.EncryptionConfig, "check"); err != nil || c.AuditPolicy == "" {
		return err
	}
	_, err := configfile.AuditPolicy(c.AuditPolicy)
	return err
}
