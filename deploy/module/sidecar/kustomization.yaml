# Gives the library to the Istio sidecar of each Deployment labelled `plimsoll: module`. It needs image volumes.
# The chart or `extproc generate istio --module` writes the EnvoyFilter.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: library.yaml
    target: {kind: Deployment, labelSelector: plimsoll=module}
