package volume

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
)

// An issuer is an API that can only number tokens. Its clock is five minutes ahead of the node's.
type issuer struct {
	kubernetes.Interface
	tokens *tokenCounter
}

type issuerCore struct {
	typedcorev1.CoreV1Interface
	tokens *tokenCounter
}

type tokenCounter struct {
	typedcorev1.ServiceAccountInterface
	issued int
}

func (i issuer) CoreV1() typedcorev1.CoreV1Interface { return issuerCore{tokens: i.tokens} }

func (c issuerCore) ServiceAccounts(string) typedcorev1.ServiceAccountInterface { return c.tokens }

func (c *tokenCounter) CreateToken(_ context.Context, _ string, r *authenticationv1.TokenRequest, _ metav1.CreateOptions) (*authenticationv1.TokenRequest, error) {
	c.issued++
	now := time.Now().Add(5 * time.Minute)
	r.Status.Token, r.Status.ExpirationTimestamp.Time = fmt.Sprint(c.issued), now.Add(time.Duration(*r.Spec.ExpirationSeconds)*time.Second)
	return r, nil
}

func TestATerminatingPodsTokenIsRenewedWithAFifthOfItsLifeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := NewManager(t.TempDir(), t.TempDir(), issuer{tokens: &tokenCounter{}}, podspec.Node{}).For("uid", func() {})
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: ptr.To(metav1.Now())}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{{
			Name: "v", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: ptr.To[int64](600)}},
			}}},
		}}}}
		for _, step := range []struct {
			token string
			due   time.Duration
		}{{"1", 8 * time.Minute}, {"1", 4 * time.Minute}, {"2", 8 * time.Minute}} {
			due, err := set.Prepare(t.Context(), pod)
			token, _ := os.ReadFile(filepath.Join(set.Folders(pod)["v"], "token"))
			if err != nil || string(token) != step.token || time.Until(due) != step.due {
				t.Fatalf("the token is %q and due in %s, with %v; want %v", token, time.Until(due), err, step)
			}
			time.Sleep(4 * time.Minute) // fake time
		}
	})
}
