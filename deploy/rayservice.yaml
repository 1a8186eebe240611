# kubectl create secret generic lesion-api-key --from-literal=key="$(openssl rand -hex 32)"
# kubectl apply -f deploy/rayservice.yaml
# Needs KubeRay 1.6 or later. Replace the values marked YOURS; docs/serving.md explains `args`.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: lesion
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0  # for the Service, which only the Kubernetes cluster can reach. Put a TLS ingress in front.
      port: 8000
    logging_config:
      enable_access_log: false
      log_level: WARNING
    applications:
      - name: lesion
        route_prefix: /
        import_path: serve.app:build
        args:
          model: s3://YOUR-BUCKET/runs/ham  # YOURS: the --out of rayjob.yaml
          api_key_file: /run/secrets/lesion/key
          threads: 2
          cpus: 2  # at most four replicas a worker, which its memory holds
          gpus: 0
          max_replicas: 4
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: &account lesion  # YOURS: may read the model
          volumes: &volumes
            - name: api-key
              secret: {secretName: lesion-api-key}
          containers:
            - name: ray-head
              image: &image REGISTRY/lesion-predict:0.1.0  # YOURS
              volumeMounts: &mounts
                - {name: api-key, mountPath: /run/secrets/lesion, readOnly: true}
              resources:
                requests: &head {cpu: "2", memory: 8Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                volumeMounts: *mounts
                resources:
                  requests: &worker {cpu: "8", memory: 24Gi}
                  limits: *worker
