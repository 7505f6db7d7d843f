package configfile

import (
	"errors"
	"fmt"
	"io"

	"gopkg.in/natefinch/lumberjack.v2"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	auditlog "k8s.io/apiserver/plugin/pkg/audit/log"
)

// An audit log is rotated at this size, and this many old ones are kept.
const auditLogMegabytes, auditLogBackups = 100, 10

// Audit is which requests are recorded, and where. The zero value records none.
type Audit struct {
	Rules   audit.PolicyRuleEvaluator
	Backend audit.Backend
	file    io.Closer
}

// OpenAudit reads a Policy and opens the log. Both paths are set, or neither.
func OpenAudit(policyPath, logPath string) (Audit, error) {
	if policyPath == "" && logPath == "" {
		return Audit{}, nil
	}
	if policyPath == "" || logPath == "" {
		return Audit{}, errors.New("auditing needs both a policy and a log; name the other too")
	}
	rules, err := AuditPolicy(policyPath)
	if err != nil {
		return Audit{}, err
	}
	file := &lumberjack.Logger{Filename: logPath, MaxSize: auditLogMegabytes, MaxBackups: auditLogBackups}
	if _, err := file.Write(nil); err != nil {
		return Audit{}, fmt.Errorf("open the audit log %s: %w", logPath, err)
	}
	return Audit{policy.NewPolicyRuleEvaluator(rules), auditlog.NewBackend(file, auditlog.FormatJson, auditv1.SchemeGroupVersion), file}, nil
}

// AuditPolicy reads a Policy.
func AuditPolicy(path string) (*auditinternal.Policy, error) {
	rules, document, err := Read[*auditinternal.Policy](path)
	if err == nil {
		rules, err = policy.LoadPolicyFromBytes(document) // which validates it
	}
	if err != nil {
		return nil, fmt.Errorf("read the audit policy %s: %w", path, err)
	}
	return rules, nil
}

// Close closes the log.
func (a Audit) Close() {
	if a.file != nil {
		a.file.Close()
	}
}
