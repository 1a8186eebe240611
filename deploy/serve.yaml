# serve deploy deploy/serve.yaml
# Every node needs lesion installed and must reach the model. docs/serving.md explains each setting.
proxy_location: HeadOnly
http_options:
  # For other machines, put a TLS proxy in front and set api_key_file. With no key they get 403, whatever this says.
  host: 127.0.0.1
  port: 8000
logging_config:
  enable_access_log: false
  log_level: WARNING
applications:
  - name: lesion
    route_prefix: /
    import_path: serve.app:build
    args:
      model: /models/ham-1  # or a URI. For a new model, name its own folder here and deploy again.
      # api_key_file: /run/secrets/lesion-api-key
      threads: 2
      cpus: 0.25  # fits two cores; where nodes autoscale, reserve half of `threads` or more
      gpus: 0
      max_replicas: 2
