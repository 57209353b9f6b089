# A RayJob for KubeRay 1.6 or later. Replace what is in CAPITALS, make the secret, and apply it:
#   kubectl create secret generic genicon --from-literal=MLFLOW_TRACKING_USERNAME=... (see docs/cluster.md)
#   kubectl apply -f cluster/kuberay.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: genicon
data:
  GENICON_HOME: s3://BUCKET/genicon
  MLFLOW_TRACKING_URI: https://MLFLOW_HOST
---
# Ray's token does not guard the ports on which ranks talk, so only the job's own pods and the operator get in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: genicon
spec:
  podSelector:
    matchLabels: {app: genicon}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: genicon}
    - from:
        - podSelector:
            matchLabels: {batch.kubernetes.io/job-name: genicon}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
      ports:
        - port: 8265
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: genicon
spec:
  entrypoint: python -m pipeline.run conf/conservation_laws.yaml --workers 8 --device cuda --wait 30
  # If the head is lost, a new cluster runs the same command, and that continues where the last one stopped.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        metadata: &metadata
          labels: {app: genicon}
        spec:
          restartPolicy: Never
          containers:
            - &node
              name: ray
              image: REGISTRY/genicon:0.7.0
              envFrom:
                - configMapRef: {name: genicon}
                - secretRef: {name: genicon}
              securityContext:
                allowPrivilegeEscalation: false
                runAsNonRoot: true
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            restartPolicy: Never
            containers:
              - <<: *node
                resources:
                  limits: {cpu: "8", memory: 16Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - <<: *node
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
