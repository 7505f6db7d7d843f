package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sync/errgroup"
)

var (
	whySeed   = flag.Uint64("why-seed", 1, "the seed of the policies and routes that `why-agrees` draws")
	whyRounds = flag.Int("why-rounds", 6, "how many sets of them it draws")
)

// A die draws policies and routes for the pods of proa/why_agrees.txtar.
type die struct {
	*rand.Rand
	namespace string
}

func (d die) of(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d die) several(draw func() string) string {
	return d.of(draw(), draw()+", "+draw())
}

func (d die) client() string { return d.of("a", "b", "a", "b", "sidecar", "outside") }
func (d die) server() string { return d.of("v1", "v2", "bare") }
func (d die) method() string { return d.of("GET", "POST") }
func (d die) path() string   { return d.of("/", "/admin", "/admin/users", "/api") }

func (d die) accessRule() string {
	from := "from: [{source: {" + d.of("principals", "notPrincipals") + ": [cluster.local/ns/" + d.namespace + "/sa/" + d.of("a", "b", "waypoint") + "]}}]"
	to := "to: [{operation: {" + d.of("methods: ["+d.method()+"]", "paths: ['/admin*']", "notPaths: [/api]", "ports: ['8080']") + "}}]"
	return "{" + d.of(from, to, from+", "+to, "from: [{source: {namespaces: ["+d.namespace+"]}}]") + "}"
}

func (d die) networkRule(side string) string {
	peer := "{podSelector: {matchExpressions: [{key: app, operator: " + d.of("In", "NotIn", "NotIn") + ", values: [" + d.client() + ", " + d.server() + "]}]}}"
	return "{" + d.of(side+": ["+peer+"]", "ports: [{port: 8080}]", side+": ["+peer+"], ports: [{port: "+d.of("80", "8080")+"}]") + "}"
}

func (d die) routeRule() string {
	match := d.of("path: {type: PathPrefix, value: "+d.path()+"}", "path: {type: Exact, value: "+d.path()+"}", "method: "+d.method())
	backend := "backendRefs: [{name: " + d.of(d.server(), d.server(), d.server(), "absent") + ", port: 80}]"
	return "{matches: [{" + match + "}], " + d.of(backend, backend, "filters: [{type: RequestRedirect, requestRedirect: {hostname: example.com}}]",
		backend+", filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: "+d.path()+"}}}]") + "}"
}

// manifests have the same names each time, and so replace those before.
func (d die) manifests() string {
	object := func(api, kind, name, spec string) string {
		return fmt.Sprintf("---\napiVersion: %s/v1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", api, kind, name, spec)
	}
	pods := func(apps ...string) string { return "{matchLabels: {app: " + d.of(apps...) + "}}" }
	authorization := func(name, target string) string {
		return object("security.istio.io", "AuthorizationPolicy", name, target+", action: "+d.of("ALLOW", "DENY")+", rules: ["+d.several(d.accessRule)+"]")
	}
	return authorization("p0", d.of("targetRefs: [{kind: Service, name: web}]", "selector: "+pods("v1", "none"))) +
		authorization("p1", "selector: "+pods("v1", "v2", "none")) +
		object("security.istio.io", "PeerAuthentication", "p0", "selector: "+pods("v1", "v2")+", mtls: {mode: "+d.of("STRICT", "PERMISSIVE")+"}") +
		object("networking.k8s.io", "NetworkPolicy", "p0", "podSelector: "+pods(d.server(), "none")+", ingress: ["+d.several(func() string { return d.networkRule("from") })+"]") +
		object("networking.k8s.io", "NetworkPolicy", "p1", "podSelector: "+pods(d.client(), "none")+", policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}, "+d.networkRule("to")+"]") +
		object("gateway.networking.k8s.io", "HTTPRoute", "web", `parentRefs: [{group: "", kind: Service, name: web}], rules: [`+d.several(d.routeRule)+", "+d.routeRule()+"]")
}

// whyAgrees compares predictions with real requests. It waits for each change to reach the proxies and the kernel.
func whyAgrees(ts *testscript.TestScript, _ bool, _ []string) {
	const requests = 6
	d, seen := die{rand.New(rand.NewPCG(*whySeed, 0)), ts.Getenv("NS")}, map[string]int{}
	for round := range *whyRounds {
		manifests := d.manifests()
		ts.Check(os.WriteFile(ts.MkAbs("random.yaml"), []byte(manifests), 0o600))
		ts.Check(ts.Exec("kubectl", "apply", "-f", "random.yaml"))
		var group errgroup.Group
		outcomes := make([]string, requests)
		for i := range outcomes {
			r := trial{ts.Getenv("KUBECONFIG"), d.client(), d.of("web", d.server()), d.method(), d.path()}
			group.Go(func() (err error) {
				for deadline := time.Now().Add(*patience); ; {
					if outcomes[i], err = r.compare(); err == nil || time.Now().After(deadline) {
						return err
					}
				}
			})
		}
		if err := group.Wait(); err != nil {
			ts.Fatalf("seed %d, round %d: %v\n%s", *whySeed, round, err, manifests)
		}
		for _, outcome := range outcomes {
			seen[outcome]++
		}
	}
	if ts.Logf("agreed on %v", seen); seen["delivered"] == 0 || seen["denied"] == 0 {
		ts.Fatalf("the draws were one-sided")
	}
}

type trial struct{ kubeconfig, client, service, method, path string }

func (r trial) compare() (outcome string, err error) {
	var prediction struct {
		Paths []struct {
			Outcome, Pod string
			Status       int
			Steps        []struct{ About string }
		}
	}
	said, err := exec.Command(shared.proa(), "why", "--kubeconfig", r.kubeconfig, "-o", "json", "--from", r.client, "--to", r.service+":80", "-X", r.method, "--path", r.path).CombinedOutput()
	if err != nil || json.Unmarshal(said, &prediction) != nil || len(prediction.Paths) != 1 {
		return "", fmt.Errorf("%+v: want one path, and why says: %s", r, said)
	}
	// curl fails where the request is refused, and its status is then 000.
	answer, _ := exec.Command(shared.proa(), "kubectl", "--kubeconfig", r.kubeconfig, "exec", r.client, "-c", "c", "--",
		"curl", "-s", "--max-time", "1.5", "-w", "\n%{http_code}", "-X", r.method, r.service+r.path).Output()
	words, p := strings.Fields(string(answer)), prediction.Paths[0]
	proxied := strings.Contains(fmt.Sprint(p.Steps), "{route}")
	if len(words) > 0 {
		switch status := words[len(words)-1]; {
		case p.Outcome == "delivered" && status == "200" && words[0] == path.Base(p.Pod),
			status == strconv.Itoa(p.Status),
			p.Outcome == "denied" && p.Status == 0 && (status == "000" || status == "503" && proxied):
			return p.Outcome, nil
		}
	}
	return "", fmt.Errorf("%+v got %q, but why says: %s", r, answer, said)
}
