# Written by `extproc generate istio`. Istio drops a misspelt field in silence, so
# after a change, run `extproc check` on it.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ${name}
  ${namespace}
spec:
  ${selector}
  configPatches:
    ${patches}
