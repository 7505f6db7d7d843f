# workload_test.go fills in the words that begin with a dollar sign.
apiVersion: v1
kind: Namespace
metadata: {name: chaos, labels: {istio.io/dataplane-mode: ambient}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: strict}
spec: {mtls: {mode: STRICT}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
# This one leads to pods from the moment that they have an address.
apiVersion: v1
kind: Service
metadata: {name: early}
spec: {clusterIP: 10.96.0.81, publishNotReadyAddresses: true, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  revisionHistoryLimit: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      {$POD, volumes: [$WITNESS], containers: [{$CONTAINER, volumeMounts: [$MOUNT],
        ports: [{containerPort: 8080, hostPort: 8080}], args: [-hold, port-8080-$(NODE)]}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: client}
spec:
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      {$POD, volumes: [$WITNESS], containers: [{$CONTAINER, volumeMounts: [$MOUNT],
        args: [-pace, $PACE, -call, "address-$(NODE)=http://10.96.0.80/$SECRET", -call, "name-$(NODE)=http://web/$SECRET"]}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: plain}
spec:
  selector: {matchLabels: {app: plain}}
  template:
    metadata: {labels: {app: plain, istio.io/dataplane-mode: none}}
    spec:
      {$POD, volumes: [$WITNESS], containers: [{$CONTAINER, volumeMounts: [$MOUNT],
        args: [-pace, $KNOCK, -call, "plain=http://10.96.0.81/plain"]}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: member}
spec:
  replicas: 2
  revisionHistoryLimit: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: member}}
  template:
    metadata: {labels: {app: member}}
    spec:
      {$POD, volumes: [$WITNESS], containers: [{$CONTAINER, volumeMounts: [$MOUNT], args: [-hold, identity-$(NAME)]}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ledger}
spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Mi}}}
---
# Each new pod is made while the old one still has the volume.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger}
spec:
  revisionHistoryLimit: 2
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      {$POD, volumes: [$WITNESS, {name: data, persistentVolumeClaim: {claimName: ledger}}],
        containers: [{$CONTAINER, volumeMounts: [$MOUNT, {name: data, mountPath: /data}], args: [-volume, /data]}]}
---
# Each of its pods has a volume made and deleted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: scratch}
spec:
  revisionHistoryLimit: 2
  selector: {matchLabels: {app: scratch}}
  template:
    metadata: {labels: {app: scratch}}
    spec:
      {$POD, containers: [{$CONTAINER, volumeMounts: [$MOUNT, {name: data, mountPath: /data}]}],
        volumes: [$WITNESS, {name: data, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]}
