package loadbalancer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/balancer"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
)

func parse[T pool | advertisement | corev1.Service](t *testing.T, texts ...string) (parsed []*T) {
	for _, text := range texts {
		parsed = append(parsed, new(T))
		if err := yaml.Unmarshal([]byte("{"+text+"}"), parsed[len(parsed)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return parsed
}

func TestWhichAddressAServiceGets(t *testing.T) {
	const (
		plain  = "metadata: {name: plain}, spec: {autoAssign: true, avoidBuggyIPs: true, addresses: [198.51.100.0/24, '2001:db8::/64']}"
		manual = "metadata: {name: manual}, spec: {addresses: [203.0.113.5 - 203.0.113.6]}"
		team   = "metadata: {name: team}, spec: {autoAssign: true, addresses: [203.0.113.9/32], serviceAllocation: {serviceSelectors: [{matchLabels: {team: a}}]}}"
		four   = "spec: {type: LoadBalancer, ipFamilies: [IPv4]"
	)
	builtIn, _ := ParseRanges([]string{"192.0.2.200-192.0.2.250"})
	for _, test := range []struct {
		pools         []string
		service, want string
	}{
		{nil, four + "}", "192.0.2.200 announced"},
		{nil, four + ", loadBalancerClass: other}", ""},
		{nil, four + ", loadBalancerIP: 192.0.2.222}", "192.0.2.222 announced"},
		{nil, four + ", loadBalancerIP: 192.0.2.2}", "192.0.2.2 is in no pool that this Service may use"},
		{nil, four + ", loadBalancerIP: soon}", `the Service asks for "soon", which is not an address`},
		{nil, four + "}, status: {loadBalancer: {ingress: [{hostname: cloud.example}]}}", ""},
		{nil, four + "}, status: {loadBalancer: {ingress: [{ip: 192.0.2.201}]}}", "192.0.2.201 announced"},
		{[]string{manual, plain, team}, four + "}", "198.51.100.1 announced"},
		{[]string{plain}, "spec: {type: LoadBalancer, ipFamilies: [IPv6, IPv4]}", "2001:db8:: announced, 198.51.100.1 announced"},
		{[]string{plain, team}, "metadata: {labels: {team: a}}, " + four + "}", "203.0.113.9"},
		{[]string{plain, manual}, "metadata: {annotations: {metallb.universe.tf/address-pool: manual}}, " + four + "}", "203.0.113.5"},
		{[]string{manual}, four + "}", "no pool that this Service may use has a free IPv4 address; add an IPAddressPool and an L2Advertisement in metallb-system"},
	} {
		w := world{
			services: parse[corev1.Service](t, test.service), pools: ranked(parse[pool](t, test.pools...), builtIn),
			advertisements: parse[advertisement](t, "spec: {ipAddressPools: [plain]}"), namespaces: func(string) labels.Set { return nil },
		}
		var got []string
		for _, action := range w.plan() {
			if action.Verb == loop.VerbReport {
				got = append(got, action.Event.Message)
			} else if record, _ := balancer.Read(action.Object.(*networkingv1.IPAddress)); len(record.Announcements) > 0 {
				got = append(got, record.Address.String()+" announced")
			} else {
				got = append(got, record.Address.String())
			}
		}
		if got := strings.Join(got, ", "); got != test.want {
			t.Errorf("%s: got %q, want %q", test.service, got, test.want)
		}
	}
}

func TestNoAddressIsHeldTwice(t *testing.T) {
	builtIn, _ := ParseRanges([]string{"192.0.2.1-192.0.2.3"})
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		holders := func() map[string]string {
			held := map[string]string{}
			for _, service := range looptest.List[*corev1.Service](w) {
				for _, ingress := range service.Status.LoadBalancer.Ingress {
					if other := held[ingress.IP]; other != "" {
						t.Fatalf("%s and %s both show %s", other, service.Name, ingress.IP)
					}
					held[ingress.IP] = service.Name
				}
			}
			return held
		}
		w.OnWrite = func(_, _ loop.Object) { holders() }
		for range 30 {
			service := &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", w.Rand.IntN(5))},
				Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}},
			}
			switch {
			case looptest.Get(w, service) == nil:
				w.Create(service)
			case w.Rand.IntN(2) == 0:
				w.Delete(service)
			default:
				looptest.Edit(w, service, func(s *corev1.Service) { s.Spec.LoadBalancerIP = fmt.Sprint("192.0.2.", 1+w.Rand.IntN(3)) })
			}
			w.Churn(w.Rand.IntN(12))
		}
		for _, service := range looptest.List[*corev1.Service](w) {
			looptest.Edit(w, service, func(s *corev1.Service) { s.Spec.LoadBalancerIP = "" })
		}
		w.Settle(time.Hour)
		want := min(3, len(looptest.List[*corev1.Service](w)))
		if shown, recorded := len(holders()), len(looptest.List[*networkingv1.IPAddress](w)); shown != want || recorded != want {
			t.Errorf("%d addresses are shown and %d recorded, want %d", shown, recorded, want)
		}
	}, func(shared informers.SharedInformerFactory) (loop.Controller, error) {
		controller, _ := New(shared, nil, builtIn, false)
		return controller, nil
	})
}
