# Adds Plimsoll, as a native sidecar, to each Deployment labelled `plimsoll: sidecar`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  # After a change to policy.yaml, write this again with
  #   extproc generate istio --policy policy.yaml --name plimsoll-sidecar --selector plimsoll=sidecar --admin :9090
  - envoyfilter.yaml
configMapGenerator:
  - name: plimsoll-sidecar
    files: [policy.yaml]
    # A new name would restart the pods. Under the same one, the policy reloads.
    options: {disableNameSuffixHash: true}
patches:
  - path: container.yaml
    target: {kind: Deployment, labelSelector: plimsoll=sidecar}
