name: ${name}
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
  dynamic_module_config:
    module: {local: {filename: ${library}}}
    # Go cannot be unloaded.
    do_not_close: true
  # All the filters with this name share one set of pools.
  filter_name: ${name}
  filter_config:
    "@type": type.googleapis.com/google.protobuf.Struct
    value:
      ${module_settings}
