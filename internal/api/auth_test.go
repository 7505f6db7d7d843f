package api

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/pki"
)

func statusOf(t *testing.T, config *rest.Config, path string) (code int) {
	t.Helper()
	kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath(path).Do(t.Context()).StatusCode(&code)
	return code
}

func withToken(token string) *rest.Config {
	config := shared.anonymous()
	config.BearerToken = token
	return config
}

func TestWhoMayReadWhat(t *testing.T) {
	stranger := must(pki.LoadOrCreateAuthority(t.TempDir(), "ca"))(t)
	impostor := shared.certified(shared.config.CA, "mallory")
	impostor.Impersonate = rest.ImpersonationConfig{UserName: "admin", Groups: []string{"system:masters"}}
	callers := map[string]*rest.Config{
		"anonymous":    shared.anonymous(),
		"user":         shared.certified(shared.config.CA, "alice"),
		"in-process":   shared.ClientConfig("alice"),
		"admin":        shared.adminConfig(),
		"another CA":   shared.certified(stranger, "admin", "system:masters"),
		"bad token":    withToken("not.a.token"),
		"impersonator": impostor,
	}
	for _, c := range []struct {
		caller, path string
		want         int
	}{
		{"anonymous", "/healthz", 200}, {"anonymous", "/livez", 200}, {"anonymous", "/readyz", 200}, {"anonymous", "/version", 200},
		{"anonymous", "/api", 403}, {"anonymous", "/openapi/v2", 403}, {"anonymous", "/api/v1/secrets", 403},
		{"user", "/apis", 200}, {"user", "/api/v1/secrets", 403}, {"in-process", "/api/v1/secrets", 403},
		{"admin", "/api/v1/secrets", 200}, {"admin", "/apis/nothing.example.com/v1/things", 404},
		{"another CA", "/version", 401}, {"bad token", "/version", 401}, {"impersonator", "/api/v1/secrets", 403},
	} {
		if got := statusOf(t, callers[c.caller], c.path); got != c.want {
			t.Errorf("%s got %d for %s, want %d", c.caller, got, c.path, c.want)
		}
	}
}

func TestTokensAreBoundToAudienceAndPod(t *testing.T) {
	ns, ctx, core := newNamespace(t), t.Context(), shared.admin.CoreV1()
	must(core.Pods(ns).Create(ctx, newPod("holder"), metav1.CreateOptions{}))(t)
	request := func(spec authenticationv1.TokenRequestSpec) (*authenticationv1.TokenRequest, error) {
		return core.ServiceAccounts(ns).CreateToken(ctx, "default", &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	}
	_, err := request(authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(5))})
	refused(t, err, "spec.expirationSeconds")

	foreign := must(request(authenticationv1.TokenRequestSpec{Audiences: []string{"istio-ca"}}))(t).Status.Token
	if got := statusOf(t, withToken(foreign), "/apis"); got != http.StatusUnauthorized {
		t.Errorf("a token for another audience got %d", got)
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: foreign, Audiences: []string{"istio-ca"}}}
	if status := must(shared.admin.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{}))(t).Status; !status.Authenticated {
		t.Errorf("its own audience refused it: %+v", status)
	}

	holder := &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: "holder"}
	bound := withToken(must(request(authenticationv1.TokenRequestSpec{BoundObjectRef: holder}))(t).Status.Token)
	self := must(kubernetes.NewForConfigOrDie(bound).AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}))(t)
	if who := self.Status.UserInfo; who.Username != "system:serviceaccount:"+ns+":default" || !slices.Contains(who.Extra["authentication.kubernetes.io/pod-name"], "holder") {
		t.Errorf("the token speaks for %+v", who)
	}
	succeed(t, core.Pods(ns).Delete(ctx, "holder", metav1.DeleteOptions{}))
	must(core.Pods(ns).Create(ctx, newPod("holder"), metav1.CreateOptions{}))(t)
	if got := statusOf(t, bound, "/apis"); got != http.StatusUnauthorized {
		t.Errorf("a token outlived its pod: got %d", got)
	}
}

func grant(name, roleKind, role, user string) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: roleKind, Name: role}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}}}
}

func TestAdminOfANamespaceCannotEscalate(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	must(shared.admin.RbacV1().RoleBindings(ns).Create(ctx, grant("alice", "ClusterRole", "admin", "alice"), metav1.CreateOptions{}))(t)
	alice := kubernetes.NewForConfigOrDie(shared.ClientConfig("alice"))
	eventually(t, func() error {
		_, err := alice.CoreV1().Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: named("hers")}, metav1.CreateOptions{})
		return err
	})
	_, err := alice.CoreV1().Secrets("default").List(ctx, metav1.ListOptions{})
	refused(t, err, "forbidden")

	must(alice.RbacV1().RoleBindings(ns).Create(ctx, grant("bob", "ClusterRole", "view", "bob"), metav1.CreateOptions{}))(t)
	_, err = alice.RbacV1().RoleBindings(ns).Create(ctx, grant("more", "ClusterRole", "cluster-admin", "alice"), metav1.CreateOptions{})
	refused(t, err, "permissions not currently held")

	role := &rbacv1.Role{ObjectMeta: named("reader"), Rules: []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}}}
	role = must(alice.RbacV1().Roles(ns).Create(ctx, role, metav1.CreateOptions{}))(t)
	role.Rules[0].Resources = []string{"*"}
	_, err = alice.RbacV1().Roles(ns).Update(ctx, role, metav1.UpdateOptions{})
	refused(t, err, "permissions not currently held")
	role.ObjectMeta = named("created-by-update")
	_, err = alice.RbacV1().Roles(ns).Update(ctx, role, metav1.UpdateOptions{})
	refused(t, err, "permissions not currently held")
}

func TestLabelledRolesAggregateUpwards(t *testing.T) {
	ns, ctx := newNamespace(t), t.Context()
	must(shared.admin.RbacV1().RoleBindings(ns).Create(ctx, grant("carol", "ClusterRole", "admin", "carol"), metav1.CreateOptions{}))(t)
	must(shared.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: ns, Labels: map[string]string{"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
		Rules:      []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{ns}, Resources: []string{"things"}}},
	}, metav1.CreateOptions{}))(t)
	eventually(t, func() error {
		if !may(t, "carol", "", authorizationv1.ResourceAttributes{Namespace: ns, Verb: "get", Group: ns, Resource: "things"}) {
			return errors.New("admin lacks what was added to view")
		}
		return nil
	})
}

func may(t *testing.T, user, group string, action authorizationv1.ResourceAttributes) bool {
	t.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, Groups: []string{group}, ResourceAttributes: &action}}
	return must(shared.admin.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{}))(t).Status.Allowed
}

func TestComponentsHaveTheirOwnRights(t *testing.T) {
	type action = authorizationv1.ResourceAttributes
	for _, c := range []struct {
		user, group string
		action      action
		want        bool
	}{
		{"system:kube-scheduler", "", action{Verb: "create", Resource: "pods", Subresource: "binding"}, true},
		{"system:kube-scheduler", "", action{Verb: "get", Resource: "secrets"}, false},
		{"system:kube-controller-manager", "", action{Verb: "update", Resource: "namespaces", Subresource: "finalize"}, true},
		{"system:kube-controller-manager", "", action{Verb: "create", Resource: "pods", Subresource: "exec"}, false},
		{"system:node:a", "system:nodes", action{Verb: "patch", Resource: "pods", Subresource: "status"}, true},
		{"system:node:a", "system:nodes", action{Verb: "list", Resource: "secrets"}, false},
		{"system:node:a", "system:nodes", action{Verb: "list", Resource: "pods"}, false},
		{"system:node:a", "system:nodes", action{Verb: "list", Resource: "pods", FieldSelector: &authorizationv1.FieldSelectorAttributes{RawSelector: "spec.nodeName=a"}}, true},
		{"system:node:a", "", action{Verb: "get", Resource: "nodes", Name: "a"}, false},
		{"system:kube-proxy", "", action{Verb: "watch", Group: "discovery.k8s.io", Resource: "endpointslices"}, true},
		{"system:serviceaccount:kube-system:job-controller", "", action{Verb: "create", Resource: "pods"}, true},
		{"system:serviceaccount:kube-system:job-controller", "", action{Verb: "get", Resource: "secrets"}, false},
		{"system:proa:gateway", "", action{Verb: "patch", Group: "security.istio.io", Resource: "authorizationpolicies", Subresource: "status"}, true},
		{"system:proa:gateway", "", action{Verb: "patch", Group: "security.istio.io", Resource: "authorizationpolicies"}, false},
	} {
		if got := may(t, c.user, c.group, c.action); got != c.want {
			t.Errorf("%s, %+v: got %v, want %v", c.user, c.action, got, c.want)
		}
	}
}
