# A cluster that uses a bucket and a Temporal of yours. docs/reference/deploy.md says what to provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: quantd

labels:
  - pairs:
      app.kubernetes.io/name: quantd
    includeSelectors: true

resources:
  - api.yaml
  - worker.yaml
  - network.yaml

patches:
  - path: node.yaml
    target:
      kind: Deployment

configMapGenerator:
  - name: quantd
    literals:
      - QUANTD_TEMPORAL=temporal-frontend.temporal:7233
      - QUANTD_STORE=s3://quantd/cluster
      - AWS_REGION=us-east-1
      # Below the mount, so that quantd makes the folder and owns it.
      - QUANTD_DATA_DIR=/var/lib/quantd/data
      - QUANTD_DISK_BUDGET=100GiB
      # Half of the volume in node.yaml, which also holds the files in use.
      - QUANTD_CACHE_SIZE=20GiB
      # Keep these in step with the resources in worker.yaml. Leave a tenth of
      # the memory spare: on cgroup v2, a container that runs out is killed whole.
      - QUANTD_THREADS_PER_WORKER=4
      - QUANTD_WORKER_MEMORY_LIMIT=7GiB
