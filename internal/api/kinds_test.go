package api

import (
	"net"
	"strconv"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

func TestAPolicyReadsOnlyWhatItsAuthorMay(t *testing.T) {
	const author = "policy-author"
	roles := shared.admin.RbacV1()
	must(roles.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: named(author), Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"create"}, APIGroups: []string{admissionv1.GroupName}, Resources: []string{"*"}},
		{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"configmaps"}},
	}}, metav1.CreateOptions{}))(t)
	must(roles.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: named(author), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: author}, Subjects: []rbacv1.Subject{{Kind: "User", Name: author}},
	}, metav1.CreateOptions{}))(t)
	policies := kubernetes.NewForConfigOrDie(shared.ClientConfig(author)).AdmissionregistrationV1().ValidatingAdmissionPolicies()
	create := func(paramKind string) error {
		rule := admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{"*"}, Rule: admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}},
		}
		_, err := policies.Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named("reader"), Spec: admissionv1.ValidatingAdmissionPolicySpec{
			ParamKind: &admissionv1.ParamKind{APIVersion: "v1", Kind: paramKind}, Validations: []admissionv1.Validation{{Expression: "true"}},
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: rule}}},
		}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	eventually(t, func() error { return create("ConfigMap") })
	refused(t, create("Secret"), `must have "get" permission`)
}

func TestThePodProxyNeverLeadsToTheServersOwnMachine(t *testing.T) {
	pods := shared.admin.CoreV1().Pods(newNamespace(t))
	pod := must(pods.Create(t.Context(), newPod("app"), metav1.CreateOptions{}))(t)
	own := shared.config.Listener.Addr().(*net.TCPAddr)
	pod.Status.PodIPs = []corev1.PodIP{{IP: own.IP.String()}}
	must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
	body, err := pods.ProxyGet("https", "app", strconv.Itoa(own.Port), "/version", nil).DoRaw(t.Context())
	if !apierrors.IsBadRequest(err) {
		t.Errorf("got %q, %v", body, err)
	}
}
