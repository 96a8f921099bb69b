alpn_protocols: [${alpn}]
combined_validation_context:
  default_validation_context:
    match_typed_subject_alt_names: [${server_name}]
  validation_context_sds_secret_config:
    ${ca}
${client}
