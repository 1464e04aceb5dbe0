# The cluster with one worker for each unfinished job. It needs prometheus-adapter
# with the rule in adapter-rules.yml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes

patches:
  - target:
      kind: HorizontalPodAutoscaler
    patch: |-
      - op: replace
        path: /spec/metrics
        value:
          - type: External
            external:
              metric:
                name: quantd_unfinished_jobs
              target:
                type: AverageValue
                averageValue: "1"
