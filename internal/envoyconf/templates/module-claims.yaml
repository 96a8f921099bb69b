# A module cannot read inside jwt_authn's metadata, so this gives it a copy.
name: ${claims_key}
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
  on_request_headers:
    - object_key: ${claims_key}
      factory_key: envoy.string
      format_string:
        text_format_source: {inline_string: "${claims_format}"}
