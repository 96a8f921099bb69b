alpn_protocols: [h2]
# Envoy reads these files once, as it starts.
validation_context:
  trusted_ca: {filename: ${ca}}
  match_typed_subject_alt_names: [${server_name}]
${client}
