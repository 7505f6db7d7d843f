package kinds

import (
	"reflect"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	flowv1 "k8s.io/api/flowcontrol/v1"
	networkingv1 "k8s.io/api/networking/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/randfill"

	"cluster.local/proa/internal/api/check"
)

const oneContainer = "containers: [{name: a, image: a}]"

func TestValidationOfBatchWork(t *testing.T) {
	job := func(rest string) string {
		return "spec: {manualSelector: true, selector: {}, template: {spec: {restartPolicy: Never, " + oneContainer + "}}, " + rest + "}"
	}
	indexed := func(rest string) string { return job("completionMode: Indexed, " + rest) }
	const started = ", status: {startTime: '2026-01-01T00:00:00Z', "
	judge[*batchv1.Job](t, jobs(),
		verdict{text: indexed("completions: 5, successPolicy: {rules: [{succeededIndexes: '0,2-4', succeededCount: 4}]}")},
		verdict{text: indexed("completions: 5, successPolicy: {rules: [{succeededIndexes: '2,1'}, {succeededIndexes: '1-2', succeededCount: 3}]}"),
			blamed: "spec.successPolicy.rules[0].succeededIndexes spec.successPolicy.rules[1].succeededCount"},
		verdict{text: job("backoffLimitPerIndex: 1"), blamed: "spec.backoffLimitPerIndex"},
		verdict{text: job("podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [0]}}]}"), blamed: "spec.podFailurePolicy.rules[0].onExitCodes.values[0]"},
		verdict{old: indexed("completions: 2"), text: indexed("completions: 3, parallelism: 3")},
		verdict{old: indexed("completions: 2"), text: indexed("completions: 3"), blamed: "spec.completions"},
		verdict{old: job("") + started + "failed: 2}", text: job("") + started + "failed: 1}", blamed: "status.failed"},
		verdict{old: job(""), text: job("") + started + "active: 1, conditions: [{type: Failed, status: 'True'}]}", blamed: "status.active status.conditions"})
	cron := func(rest string) string {
		return "spec: {jobTemplate: {spec: {template: {spec: {restartPolicy: Never, " + oneContainer + "}}}}, " + rest + "}"
	}
	judge[*batchv1.CronJob](t, cronJobs(),
		verdict{text: cron("schedule: '*/5 * * * MON', timeZone: Europe/Lisbon")},
		verdict{text: cron("schedule: 'TZ=UTC', timeZone: ../UTC"), blamed: "spec.schedule spec.timeZone"})
}

func TestValidationOfStorage(t *testing.T) {
	sized := func(size string) string {
		return "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: " + size + "}}}"
	}
	judge[*claim](t, persistentVolumeClaims(),
		verdict{text: sized("0"), blamed: "spec.resources[storage]"},
		verdict{old: sized("1Gi"), text: sized("2Gi"), blamed: "spec"})
	judge[*corev1.PersistentVolume](t, persistentVolumes(),
		verdict{text: "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1}, local: {path: /a/..}}", blamed: "spec.local.path spec.nodeAffinity"})
	judge[*appsv1.StatefulSet](t, statefulSets(), verdict{
		text: "spec: {selector: {matchLabels: {a: b}}, volumeClaimTemplates: [{metadata: {name: data}, " + sized("1") + "}], " +
			"template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, volumeMounts: [{name: data, mountPath: /a}, {name: b, mountPath: /b}]}]}}}",
		blamed: "spec.template.spec.containers[0].volumeMounts[1].name",
	})
}

func TestValidationOfExpressions(t *testing.T) {
	policy := func(operation, rest string) string {
		return "spec: {matchConstraints: {resourceRules: [{operations: [" + operation + "], apiGroups: [''], apiVersions: [v1], resources: [pods]}]}, " + rest + "}"
	}
	judge[*validatingPolicy](t, validatingAdmissionPolicies(),
		verdict{text: policy("DELETE", "variables: [{name: v, expression: '1'}], validations: [{expression: 'variables.v > 0'}]")},
		verdict{text: policy("DELETE", "validations: [{expression: '1'}, {expression: params.a}]"), blamed: "spec.validations[0].expression spec.validations[1].expression"})
	const label = `reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/a"}]'}}]`
	judge[*mutatingPolicy](t, mutatingAdmissionPolicies(),
		verdict{text: policy("CREATE", label)},
		verdict{text: policy("DELETE", label), blamed: "spec.matchConstraints.resourceRules[0].operations[0]"})
	judge[*admissionv1.ValidatingWebhookConfiguration](t, validatingWebhookConfigurations(), verdict{
		text:   "webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: 'http://a'}, matchConditions: [{name: a, expression: '('}]}]",
		blamed: "webhooks[0].clientConfig.url webhooks[0].matchConditions[0].expression",
	})
	judge[*resourcev1.DeviceClass](t, deviceClasses(),
		verdict{text: "spec: {selectors: [{cel: {expression: device.none}}]}", blamed: "spec.selectors[0].cel.expression"})
}

func TestValidationOfLimits(t *testing.T) {
	judge[*flowv1.FlowSchema](t, flowSchemas(),
		verdict{text: "spec: {priorityLevelConfiguration: {name: a}, matchingPrecedence: 10000}"},
		verdict{text: "spec: {priorityLevelConfiguration: {name: a}, matchingPrecedence: 1}", blamed: "spec.matchingPrecedence"},
		verdict{text: "metadata: {name: catch-all}, spec: {priorityLevelConfiguration: {name: a}}", blamed: "spec"})
	judge[*corev1.LimitRange](t, limitRanges(),
		verdict{text: "spec: {limits: [{type: Container, min: {cpu: 2}, max: {cpu: 1}}]}", blamed: "spec.limits[0].defaultRequest[cpu] spec.limits[0].default[cpu] spec.limits[0].min[cpu]"})
	judge[*corev1.ResourceQuota](t, resourceQuotas(),
		verdict{text: "spec: {hard: {cpu: 1, pods: 500m}, scopes: [BestEffort]}", blamed: "spec.hard[pods] spec.scopes"})
	judge[*networkingv1.NetworkPolicy](t, networkPolicies(),
		verdict{text: "spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}}]}]}", blamed: "spec.ingress[0].from[0].ipBlock.except[0]"})
	const approved = "status: {conditions: [{type: Approved, status: 'True'}]}"
	judge[*csr](t, certificateSigningRequests(),
		verdict{old: "spec: {}", text: approved},
		verdict{old: approved, text: "status: {certificate: YQ==}", blamed: "status.certificate status.conditions"})
}

// exercise runs a kind's defaults and rules on an arbitrary object, and prints it if it passes.
func (k kind[T]) exercise(t *testing.T, filler *randfill.Filler) {
	obj := newObject[T]()
	filler.Fill(obj)
	if k.Default != nil {
		k.Default(obj)
		again := obj.DeepCopyObject().(T)
		if k.Default(again); !equality.Semantic.DeepEqual(obj, again) {
			t.Errorf("%s: a second round of defaults changed %v", k.Plural, obj)
		}
	}
	rules := strategy[T]{kind: &k}
	if len(rules.Validate(t.Context(), obj)) == 0 {
		t.Errorf("%s: accepted %v", k.Plural, obj)
	}
	if k.Validate == nil || len(check.Run(func(f check.Field) { k.Validate(f, obj) })) == 0 {
		if _, err := printer[T](k.Columns).ConvertToTable(t.Context(), obj, nil); err != nil {
			t.Error(err)
		}
	}
}

func TestArbitraryObjectsAreRefusedWithoutPanic(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0.4).NumElements(0, 2).Funcs(
		func(*runtime.RawExtension, randfill.Continue) {},
		func(m *metav1.ObjectMeta, _ randfill.Continue) { m.Name = "a/b" })
	for _, r := range table() {
		if k, ok := r.(interface {
			exercise(*testing.T, *randfill.Filler)
		}); ok {
			for range 20 {
				k.exercise(t, filler)
			}
		}
	}
}

func TestEveryGatedFieldIsFoundAndDropped(t *testing.T) {
	scheme, err := NewScheme()
	if err != nil {
		t.Fatal(err)
	}
	filler, found := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(func(*runtime.RawExtension, randfill.Continue) {}), sets.New[string]()
	for _, root := range scheme.AllKnownTypes() {
		if len(stepsToGates(root)) == 0 {
			continue
		}
		obj := reflect.New(root)
		filler.Fill(obj.Interface())
		visitGated(obj, func(name string, _ reflect.Value) { found.Insert(name) })
		dropGated(t.Context(), obj.Interface().(runtime.Object))
		visitGated(obj, func(name string, _ reflect.Value) { t.Errorf("%s kept %s", root, name) })
	}
	if found.Len() != len(gatedFields) {
		t.Errorf("found %d of %d gated fields: %v", found.Len(), len(gatedFields), sets.List(found))
	}
}

func TestAnAutoscalerSurvivesVersionOne(t *testing.T) {
	want := parse[*autoscaler](t, horizontalPodAutoscalers(), `metadata: {name: a, annotations: {a: b}},
spec: {maxReplicas: 2, behavior: {scaleUp: {tolerance: 50m}}, metrics: [
  {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: 1}}},
  {type: Object, object: {describedObject: {kind: A, name: a}, metric: {name: a}, target: {type: Value, value: 2}}},
  {type: External, external: {metric: {name: a, selector: {matchLabels: {a: b}}}, target: {type: AverageValue, averageValue: 3}}},
  {type: ContainerResource, containerResource: {name: cpu, container: a, target: {type: Utilization, averageUtilization: 4}}},
  {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 5}}}]},
status: {conditions: [{type: AbleToScale, status: 'True'}], currentMetrics: [{type: Pods, pods: {metric: {name: a}, current: {averageValue: 6}}}]}`)
	if got := autoscalerFromV1(autoscalerToV1(want.DeepCopy())); !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
