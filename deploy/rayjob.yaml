# kubectl apply -f deploy/rayjob.yaml
# Needs KubeRay 1.6 or later. Replace the values marked YOURS; docs/cluster.md explains them.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lesion-train
spec:
  # The settings make a model that the CPUs of rayservice.yaml can run: docs/cluster.md.
  entrypoint: >-  # YOURS
    python -m ray_jobs train s3://YOUR-BUCKET/HAM10000 --out s3://YOUR-BUCKET/runs/ham --recipe gpu
    --set members.eva=null --set members.convnext=null --set members.dino.test_views=1
  backoffLimit: 2  # A new attempt resumes from the cache, even after the head is lost.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # It runs the drivers only.
      template:
        spec:
          serviceAccountName: &account lesion  # YOURS: may read and write the bucket
          containers:
            - name: ray-head
              image: &image REGISTRY/lesion:0.1.0  # YOURS
              env:
                # The worker groups below, so that the job knows what it can have while they are scaled to zero.
                - name: LESION_NODE_TYPES
                  value: |
                    cpu: {resources: {CPU: 14}, max_workers: 8}
                    gpu: {resources: {CPU: 44, GPU: 4}, max_workers: 2}
              resources:
                requests: &head {cpu: "4", memory: 24Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            containers:
              - name: ray-worker
                image: *image
                resources:
                  requests: &cpu {cpu: "14", memory: 48Gi, ephemeral-storage: 50Gi}
                  limits: *cpu
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                resources:
                  requests: &gpu {cpu: "44", memory: 160Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "4"}
                  limits: *gpu
