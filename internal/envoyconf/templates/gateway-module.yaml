# First register the library in the Gateway's EnvoyProxy, or every route answers 500:
#   dynamicModules: [{name: plimsoll, doNotClose: true, source: {local: {path: ${library}}}}]
dynamicModule:
  - name: plimsoll
    # All the filters with this name share one set of pools.
    filterName: ${name}
    config:
      ${module_settings}
