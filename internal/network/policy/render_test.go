package policy

import (
	"net/netip"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/network/nft"
)

func TestWhatAPolicyAdmits(t *testing.T) {
	w := world{namespaces: map[string]labels.Set{"shop": {"team": "shop"}, "lab": {"team": "lab"}}}
	addresses := map[string]netip.Addr{"outside": netip.MustParseAddr("198.51.100.7")}
	for i, id := range [][2]string{{"shop", "web"}, {"shop", "db"}, {"lab", "web"}} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Ports: []corev1.ContainerPort{{Name: "main", Protocol: corev1.ProtocolTCP, ContainerPort: int32(80 + i)}},
		}}}}
		pod.Namespace, pod.Labels = id[0], labels.Set{"app": id[1]}
		addresses[id[0]+"/"+id[1]] = netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})
		w.endpoints = append(w.endpoints, endpoint{pod, addresses[id[0]+"/"+id[1]], false})
	}
	const (
		toDB   = "podSelector: {matchLabels: {app: db}}, policyTypes: [Ingress], ingress: "
		fromDB = "podSelector: {matchLabels: {app: db}}, policyTypes: [Egress], egress: "
		web    = "podSelector: {matchLabels: {app: web}}"
		lab    = "namespaceSelector: {matchLabels: {team: lab}}"
	)
	for _, test := range []struct {
		spec, from, to string
		port           uint16
		want           bool
	}{
		{toDB + "[]", "shop/web", "shop/db", 81, false},
		{toDB + "[]", "shop/db", "shop/web", 80, true},
		{toDB + "[{}]", "outside", "shop/db", 1, true},
		{toDB + "[{from: [{" + web + "}]}]", "shop/web", "shop/db", 81, true},
		{toDB + "[{from: [{" + web + "}]}]", "lab/web", "shop/db", 81, false},
		{toDB + "[{from: [{" + web + ", " + lab + "}]}]", "shop/web", "shop/db", 81, false},
		{toDB + "[{from: [{" + web + ", " + lab + "}]}]", "lab/web", "shop/db", 81, true},
		{toDB + "[{from: [{podSelector: {matchLabels: {app: nobody}}}]}]", "shop/web", "shop/db", 81, false},
		{toDB + "[{from: [{ipBlock: {cidr: '::/0'}}]}]", "outside", "shop/db", 81, false},
		{toDB + "[{ports: [{port: 70, endPort: 81}]}]", "outside", "shop/db", 81, true},
		{toDB + "[{ports: [{port: 81, protocol: UDP}]}]", "outside", "shop/db", 81, false},
		{fromDB + "[{ports: [{port: main}]}]", "shop/db", "lab/web", 82, true},
		{fromDB + "[{ports: [{port: main}]}]", "shop/db", "lab/web", 80, false},
		{fromDB + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]", "shop/db", "outside", 1, true},
		{fromDB + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]", "shop/db", "shop/web", 80, false},
	} {
		policy := &networkingv1.NetworkPolicy{}
		if err := yaml.UnmarshalStrict([]byte("{metadata: {namespace: shop}, spec: {"+test.spec+"}}"), policy); err != nil {
			t.Fatal(err)
		}
		w.policies = []*networkingv1.NetworkPolicy{policy}
		set, from, to := w.render().forProxy(), addresses[test.from], netip.AddrPortFrom(addresses[test.to], test.port)
		if got := set.MayLeave(from, to) && set.MayEnter(from, to); got != test.want {
			t.Errorf("%s\nfrom %s to %s:%d: admitted = %v, want %v", test.spec, test.from, test.to, test.port, got, test.want)
		}
	}
}

// A pod that no question finds may come, go or change without a new rendering.
func TestOnlyPodsThatWereAskedForChangeTheRules(t *testing.T) {
	policy := &networkingv1.NetworkPolicy{}
	if err := yaml.UnmarshalStrict([]byte(`{metadata: {namespace: shop}, spec: {policyTypes: [Ingress], ingress: [
		{from: [{podSelector: {matchLabels: {app: web}}}, {namespaceSelector: {matchLabels: {team: lab}}}], ports: [{port: main}]}]}}`), policy); err != nil {
		t.Fatal(err)
	}
	pod := func(namespace, app string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: labels.Set{"app": app}}, Spec: corev1.PodSpec{NodeName: "there", Containers: []corev1.Container{{
			Ports: []corev1.ContainerPort{{Name: "main", Protocol: corev1.ProtocolTCP, ContainerPort: 80}},
		}}}}
	}
	e := &Enforcer{node: "here"}
	w := world{
		policies: []*networkingv1.NetworkPolicy{policy}, namespaces: map[string]labels.Set{"shop": {}, "lab": {"team": "lab"}, "other": {}},
		endpoints: []endpoint{{pod("shop", "db"), netip.MustParseAddr("10.0.0.1"), false}}, asked: &e.asked,
	}
	without := w.render()
	for id, want := range map[[2]string]bool{{"shop", "web"}: true, {"shop", "db"}: false, {"lab", "db"}: true, {"other", "web"}: false} {
		more, newcomer := w, pod(id[0], id[1])
		more.asked, more.endpoints = nil, append(w.endpoints[:1:1], endpoint{newcomer, netip.MustParseAddr("10.0.1.1"), true})
		if matters, differs := e.matter([]*corev1.Pod{newcomer}), !reflect.DeepEqual(more.render(), without); matters != want || differs != want {
			t.Errorf("%v: matters = %v and changes the rules = %v, want %v", id, matters, differs, want)
		}
	}
}

func TestAnotherPeerChangesOnlyAGroup(t *testing.T) {
	admitting := func(peers ...netip.Addr) spelling {
		return spell(ruleset{ingress: []rule{{from: addresses{pods: peers}, ports: ports{corev1.ProtocolTCP, 80, 80}, allow: true}}})
	}
	first, second := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	was, is := admitting(first), admitting(first, second)
	if added := is.members[nft.V4].Difference(was.members[nft.V4]); !reflect.DeepEqual(was.chains, is.chains) || len(added) != 1 {
		t.Errorf("the chains differ, or %d members were added", len(added))
	}
}
