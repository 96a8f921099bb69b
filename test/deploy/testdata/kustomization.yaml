resources: [../../kind/manifests/service.yaml]
components: [../../../deploy/sidecar]
