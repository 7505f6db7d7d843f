# Manifests for api-diff, with the kinds and fields that public ones seldom have.
# None is meant to run. All are valid in both Kubernetes v1.34 and v1.37.
apiVersion: v1
kind: PodTemplate
metadata: {name: network-volumes}
template:
  spec:
    containers: [{name: a, image: a}]
    volumes:
    - {name: a, nfs: {server: files, path: /a}}
    - {name: b, glusterfs: {endpoints: files, path: a}}
    - {name: c, cephfs: {monitors: ["a:1"]}}
    - {name: d, azureFile: {secretName: a, shareName: b}}
    - {name: e, quobyte: {registry: "a:1", volume: a, tenant: a}}
    - {name: f, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 1, chapAuthSession: true, secretRef: {name: a}, initiatorName: "iqn.2001-04.com.example:b"}}
    - {name: g, fc: {targetWWNs: [a], lun: 1}}
    - {name: h, rbd: {monitors: ["a:1"], image: a}}
    - {name: i, scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}}
    - {name: j, portworxVolume: {volumeID: a}}
    - {name: k, storageos: {volumeName: a, volumeNamespace: a, secretRef: {name: a}}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: other-volumes}
template:
  spec:
    containers: [{name: a, image: a, volumeDevices: [{name: k, devicePath: /dev/a}]}]
    volumes:
    - {name: a, gcePersistentDisk: {pdName: a, partition: 1}}
    - {name: b, awsElasticBlockStore: {volumeID: a, partition: 1}}
    - {name: c, cinder: {volumeID: a, secretRef: {name: a}}}
    - {name: d, vsphereVolume: {volumePath: a}}
    - {name: e, photonPersistentDisk: {pdID: a}}
    - {name: f, azureDisk: {diskName: a, diskURI: "https://a", cachingMode: None, kind: Shared}}
    - {name: g, flexVolume: {driver: a, options: {a: b}}}
    - {name: h, flocker: {datasetName: a}}
    - {name: i, gitRepo: {repository: a, directory: a}}
    - {name: j, csi: {driver: a.example.com, nodePublishSecretRef: {name: a}}}
    - name: k
      ephemeral: {volumeClaimTemplate: {metadata: {labels: {a: b}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: placed
  labels: {app: a, tier: b}
  annotations: {controller.kubernetes.io/pod-deletion-cost: "5", container.apparmor.security.beta.kubernetes.io/a: runtime/default}
spec:
  automountServiceAccountToken: false
  containers: [{name: a, image: a}]
  schedulingGates: [{name: example.com/a}]
  readinessGates: [{conditionType: example.com/a}]
  tolerations: [{key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 5}]
  topologySpreadConstraints:
  - {maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [tier], nodeTaintsPolicy: Honor}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In, values: [b]}], matchFields: [{key: metadata.name, operator: In, values: [a]}]}]
      preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: a, operator: Gt, values: ["1"]}]}}]
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, namespaces: [a], labelSelector: {matchLabels: {a: b}}, matchLabelKeys: [app], mismatchLabelKeys: [tier]}
---
apiVersion: v1
kind: Pod
metadata: {name: confined}
spec:
  automountServiceAccountToken: false
  os: {name: linux}
  hostname: a
  subdomain: b
  hostAliases: [{ip: 10.0.0.1, hostnames: [a]}]
  dnsPolicy: None
  dnsConfig: {nameservers: [10.0.0.1], searches: [a.example], options: [{name: ndots, value: "2"}]}
  resources: {limits: {cpu: "2", memory: 1Gi}}
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  securityContext:
    sysctls: [{name: net.ipv4.ip_forward, value: "1"}]
    supplementalGroups: [1]
    supplementalGroupsPolicy: Strict
    seccompProfile: {type: Localhost, localhostProfile: a}
    appArmorProfile: {type: Localhost, localhostProfile: a}
  initContainers: [{name: i, image: a, restartPolicy: Always, startupProbe: {grpc: {port: 1}}, ports: [{containerPort: 1, hostPort: 1}]}]
  containers:
  - name: a
    image: a
    resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]
    resources: {limits: {cpu: "1", example.com/a: "1"}, claims: [{name: gpu, request: a}]}
    lifecycle: {preStop: {sleep: {seconds: 5}}, postStart: {httpGet: {port: a, httpHeaders: [{name: a, value: b}]}}}
    volumeMounts: [{name: a, mountPath: /a, readOnly: true, recursiveReadOnly: Enabled, subPath: a}]
  volumes:
  - name: a
    projected:
      sources:
      - serviceAccountToken: {path: a, expirationSeconds: 600}
      - downwardAPI: {items: [{path: b, resourceFieldRef: {containerName: a, resource: limits.cpu, divisor: 1m}}]}
      - secret: {name: a, items: [{key: a, path: c, mode: 256}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: windows}
template:
  spec:
    os: {name: windows}
    hostNetwork: true
    securityContext: {windowsOptions: {hostProcess: true, runAsUserName: system, gmsaCredentialSpecName: a}}
    containers: [{name: a, image: a}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 2
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  activeDeadlineSeconds: 5
  ttlSecondsAfterFinished: 5
  managedBy: example.com/a
  podReplacementPolicy: Failed
  successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 1}]}
  podFailurePolicy:
    rules:
    - {action: FailIndex, onExitCodes: {containerName: a, operator: In, values: [1, 2]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "@daily"
  timeZone: Etc/UTC
  startingDeadlineSeconds: 5
  concurrencyPolicy: Forbid
  jobTemplate: {spec: {template: {spec: {restartPolicy: OnFailure, containers: [{name: a, image: a}]}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ordered}
spec:
  serviceName: a
  ordinals: {start: 1}
  revisionHistoryLimit: 1
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
  selector: {matchExpressions: [{key: a, operator: In, values: [b]}]}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, volumeMounts: [{name: a, mountPath: /a}]}]}}
  volumeClaimTemplates: [{metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: surging}
spec:
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: a}, revision: 1, data: {a: b}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cloned}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}}
  storageClassName: a
  volumeAttributesClassName: a
  volumeMode: Block
  selector: {matchLabels: {a: b}}
  dataSourceRef: {apiGroup: example.com, kind: Backup, name: a}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  persistentVolumeReclaimPolicy: Delete
  local: {path: /a}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: csi}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  volumeAttributesClassName: a
  csi: {driver: a.example.com, volumeHandle: a, nodePublishSecretRef: {name: a, namespace: a}, nodeStageSecretRef: {name: a, namespace: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {accessModes: [ReadOnlyMany], capacity: {storage: 1Gi}, gcePersistentDisk: {pdName: a, partition: 1}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: a}
spec:
  limits:
  - {type: Container, min: {cpu: 100m}, defaultRequest: {cpu: 200m}, default: {cpu: "1"}, max: {cpu: "2", memory: 1Gi}, maxLimitRequestRatio: {cpu: "10"}}
  - {type: Pod, max: {cpu: "4"}}
  - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec:
  hard: {pods: "1", requests.cpu: "1", count/jobs.batch: "1"}
  scopes: [NotTerminating]
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}, {scopeName: NotBestEffort, operator: Exists}]}
---
apiVersion: v1
kind: Node
metadata: {name: absent}
spec: {podCIDR: 10.9.0.0/24, taints: [{key: a, value: b, effect: NoSchedule}]}
status: {capacity: {cpu: "1"}}
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  internalTrafficPolicy: Local
  loadBalancerClass: example.com/a
  loadBalancerSourceRanges: [10.0.0.0/8]
  externalIPs: [192.0.2.1]
  ipFamilies: [IPv4]
  ipFamilyPolicy: SingleStack
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}
  trafficDistribution: PreferClose
  ports: [{port: 1, appProtocol: http}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: a}
addressType: IPv4
endpoints: [{addresses: [10.0.0.1], hostname: a, nodeName: a, zone: a, hints: {forZones: [{name: a}]}}]
ports: [{name: a, port: 1, appProtocol: http}]
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: a}
eventTime: "2026-01-01T00:00:00.000000Z"
series: {count: 2, lastObservedTime: "2026-01-01T00:00:01.000000Z"}
reportingController: example.com/a
reportingInstance: a
action: a
reason: a
type: Normal
note: a
regarding: {kind: Pod, name: a, namespace: default}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}
  minReplicas: 2
  maxReplicas: 3
  behavior: {scaleDown: {stabilizationWindowSeconds: 5, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 5}]}}
  metrics:
  - {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: "1"}}}
  - {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: a}, metric: {name: a}, target: {type: Value, value: "1"}}}
  - {type: External, external: {metric: {name: a}, target: {type: Value, value: "1"}}}
  - {type: ContainerResource, containerResource: {name: cpu, container: a, target: {type: Utilization, averageUtilization: 5}}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: b}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3, targetCPUUtilizationPercentage: 50}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: a}
spec: {maxUnavailable: 10%, selector: {matchLabels: {a: b}}, unhealthyPodEvictionPolicy: AlwaysAllow}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 5, preemptionPolicy: Never}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: a}
handler: a
overhead: {podFixed: {cpu: 100m}}
scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: a}
spec:
  signerName: example.com/a
  expirationSeconds: 600
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlITE1IUUNBUUF3RWpFUU1BNEdBMVVFQXd3SFpYaGhiWEJzWlRCWk1CTUdCeXFHU000OUFnRUdDQ3FHU000OQpBd0VIQTBJQUJEK253MUlzL3ladlBZN3NoTERaMjVVVXcvS2F5ZWZnendHK0Vpb0p1RU9BSUFyeFhjaUtjUnZyCmV0VXpDQkJEbEJxK3VZUTR1U3NwSjR6azdNeUwweEdnQURBS0JnZ3Foa2pPUFFRREFnTkhBREJFQWlCSzYzQXcKZ3lVd2lpRXFaUFJ1dlN4TkdvTkM3dm95NGNZU3lQUnUwbnVSeHdJZ1k0RDM2VDdhdVBLM2J1VlZHcGFJWFdTQQpwSUpGclZHZ3Q5SGQyLzRpZEE4PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: a}
spec:
  podSelector: {}
  egress: [{ports: [{port: 1, endPort: 2, protocol: UDP}], to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: a}
spec:
  ingressClassName: a
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: a}}
  tls: [{hosts: ["*.example.com"], secretName: a}]
  rules: [{host: a.example.com, http: {paths: [{path: /a/, pathType: Exact, backend: {service: {name: a, port: {name: a}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: a}
spec: {controller: example.com/a, parameters: {apiGroup: example.com, kind: Config, name: a, scope: Namespace, namespace: a}}
---
{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 192.0.2.1}, spec: {parentRef: {group: example.com, resource: things, namespace: a, name: a}}}
---
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: a}, spec: {cidrs: [192.0.2.0/24]}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: a}
provisioner: example.com/a
parameters: {a: b}
reclaimPolicy: Retain
allowedTopologies: [{matchLabelExpressions: [{key: a, values: [b]}]}]
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: a}, driverName: a.example.com, parameters: {a: b}}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: a.example.com}
spec: {fsGroupPolicy: File, tokenRequests: [{audience: a, expirationSeconds: 600}], volumeLifecycleModes: [Ephemeral], nodeAllocatableUpdatePeriodSeconds: 10}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a}, spec: {drivers: [{name: a.example.com, nodeID: a, topologyKeys: [a], allocatable: {count: 1}}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: a}, storageClassName: a, capacity: 1Gi, nodeTopology: {matchLabels: {a: b}}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a}, spec: {attacher: a.example.com, nodeName: a, source: {persistentVolumeName: a}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: a}
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
  reinvocationPolicy: IfNeeded
  clientConfig: {service: {namespace: a, name: a, path: /a, port: 1}}
  rules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: ["*"], resources: ["*", things/status], scope: Namespaced}]
  matchConditions: [{name: a, expression: has(object.spec)}]
- {name: b.example.com, admissionReviewVersions: [v1beta1], sideEffects: NoneOnDryRun, clientConfig: {url: "https://a.example.com/a"}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: a}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    matchPolicy: Exact
    resourceRules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [things], resourceNames: [a]}]
  variables: [{name: a, expression: params.data.a}]
  validations: [{expression: "variables.a == 'b'", message: a, messageExpression: "'a'", reason: Forbidden}]
  auditAnnotations: [{key: a, valueExpression: "'a'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: a}
spec:
  policyName: a
  validationActions: [Warn, Audit]
  paramRef: {name: a, namespace: a, parameterNotFoundAction: Deny}
  matchResources: {objectSelector: {matchLabels: {a: b}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: a}
spec:
  matchingPrecedence: 5
  priorityLevelConfiguration: {name: a}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: User, user: {name: a}}, {kind: Group, group: {name: a}}, {kind: ServiceAccount, serviceAccount: {namespace: a, name: a}}]
    resourceRules: [{verbs: [get], apiGroups: ["*"], resources: [pods], namespaces: [a]}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/a/*]}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: a}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 5, lendablePercent: 5, borrowingLimitPercent: 5, limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4, queueLengthLimit: 5}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: a}
spec:
  selectors: [{cel: {expression: "device.driver == 'a.example.com'"}}]
  config: [{opaque: {driver: a.example.com, parameters: {a: b}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: a}
spec:
  metadata: {labels: {a: b}}
  spec:
    devices:
      requests:
      - {name: a, exactly: {deviceClassName: a, allocationMode: ExactCount, count: 2}}
      - {name: b, firstAvailable: [{name: a, deviceClassName: a, allocationMode: All}]}
      constraints: [{requests: [a, b/a], matchAttribute: example.com/a}]
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: a}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a}
spec:
  driver: a.example.com
  pool: {name: a/b, generation: 1, resourceSliceCount: 1}
  nodeName: a
  devices: [{name: a, attributes: {a: {string: a}, example.com/b: {version: 1.0.0}}, capacity: {a: {value: "1"}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: aggregated}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {holderIdentity: a, leaseDurationSeconds: 5, leaseTransitions: 1}}
