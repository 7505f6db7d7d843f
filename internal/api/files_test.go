package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// savedOnWindows writes a file with a byte order mark, CRLF and empty documents.
func savedOnWindows(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	succeed(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll("---\n# nothing\n---\n"+text+"\n---\n", "\n", "\r\n")), 0o600))
	return path
}

func TestBadConfigurationFilesStopTheServer(t *testing.T) {
	const policy, config = "apiVersion: audit.k8s.io/v1\nkind: Policy\n", "apiVersion: apiserver.config.k8s.io/v1\n"
	audit := func(c *Config, path string) { c.AuditPolicy, c.AuditLog = path, filepath.Join(c.DataDir, "audit.log") }
	encryption := func(c *Config, path string) { c.EncryptionConfig = path }
	authentication := func(c *Config, path string) { c.AuthenticationConfig = path }
	for _, c := range []struct {
		use        func(*Config, string)
		text, want string
	}{
		{audit, "", "found 0 documents"},
		{audit, policy + "---\n" + policy, "found 2 documents"},
		{audit, policy + "rules: [{level: None, user: [a]}]", `unknown field "rules[0].user"`},
		{audit, policy + "rules: [{level: All}]", "rules[0].level"},
		{audit, "apiVersion: v1\nkind: Pod", "Kind=Pod is not a known configuration"},
		{encryption, policy, "kind Policy does not belong"},
		{encryption, "secret: hunter2", "apiVersion and kind are required"},
		{encryption, config + "kind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: a, secret: YQ==}]}}]}]", "expected length"},
		{authentication, "a: [", "did not find expected"},
		{authentication, config + "kind: AuthenticationConfiguration\njwt: [{issuer: {url: 'http://a', audiences: [a]}}]", "scheme must be https"},
	} {
		path := savedOnWindows(t, c.text)
		_, err := startServer(t.TempDir(), func(config *Config) { c.use(config, path) })
		refused(t, err, c.want)
		refused(t, err, path)
	}
	_, err := startServer(t.TempDir(), func(c *Config) { c.AuditLog = "audit.log" })
	refused(t, err, "needs both a policy and a log")
}

func TestAuditLogFollowsThePolicy(t *testing.T) {
	dir := t.TempDir()
	s := ownServer(t, dir, func(c *Config) {
		c.AuditLog = filepath.Join(dir, "logs", "audit.log")
		c.AuditPolicy = savedOnWindows(t, `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, verbs: [create, get], resources: [{group: "", resources: [secrets]}]}]`)
	})
	must(s.admin.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: named("key")}, metav1.CreateOptions{}))(t)
	statusOf(t, s.certified(s.config.CA, "mallory"), "/api/v1/namespaces/default/secrets/key")
	eventually(t, func() error {
		var got []string
		for line := range bytes.Lines(must(os.ReadFile(s.config.AuditLog))(t)) {
			var event auditv1.Event
			if err := json.Unmarshal(line, &event); err != nil {
				return err
			}
			got = append(got, fmt.Sprint(event.User.Username, " ", event.Verb, " ", event.ResponseStatus.Code, " ", event.RequestObject != nil))
		}
		return holds(strings.Join(got, ", ") == "admin create 201 false, mallory get 403 false", fmt.Sprint(got))
	})
}

func encryptedWith(t *testing.T, keys ...string) func(*Config) {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets, configmaps]\n  providers:"
	for _, name := range keys {
		text += fmt.Sprintf("\n  - aesgcm: {keys: [{name: %s, secret: %s}]}", name, base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", name)))
	}
	return func(c *Config) { c.EncryptionConfig = savedOnWindows(t, text) }
}

func migrate(t *testing.T, s *testServer, resource, outcome string) {
	t.Helper()
	orders := s.admin.StoragemigrationV1().StorageVersionMigrations()
	order := &migrationv1.StorageVersionMigration{ObjectMeta: named(resource), Spec: migrationv1.StorageVersionMigrationSpec{Resource: metav1.GroupResource{Resource: resource}}}
	must(orders.Create(t.Context(), order, metav1.CreateOptions{}))(t)
	eventually(t, func() error {
		status := must(orders.Get(t.Context(), resource, metav1.GetOptions{}))(t).Status
		return holds(meta.IsStatusConditionTrue(status.Conditions, outcome), status.String())
	})
}

func TestSecretsAreEncryptedAndMigrateToANewKey(t *testing.T) {
	const password = "correct horse battery staple"
	dir, ctx := t.TempDir(), t.Context()
	s := ownServer(t, dir, encryptedWith(t, "old"))
	w := must(s.admin.CoreV1().Secrets("default").Watch(ctx, metav1.ListOptions{}))(t)
	must(s.admin.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: named("db"), StringData: map[string]string{"password": password}}, metav1.CreateOptions{}))(t)
	expect(t, w, watch.Added, "db")
	w.Stop()
	s.stop()
	succeed(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && bytes.Contains(must(os.ReadFile(path))(t), []byte(password)) {
			t.Errorf("%s holds the password", path)
		}
		return err
	}))

	s = ownServer(t, dir, encryptedWith(t, "new", "old"))
	migrate(t, s, "secrets", "Succeeded")
	migrate(t, s, "configmaps", "Succeeded")
	migrate(t, s, "unicorns", "Failed")
	s.stop()
	s = ownServer(t, dir, encryptedWith(t, "new"))
	if got := must(s.admin.CoreV1().Secrets("default").Get(ctx, "db", metav1.GetOptions{}))(t).Data["password"]; string(got) != password {
		t.Errorf("with the new key alone, got %q", got)
	}
}
