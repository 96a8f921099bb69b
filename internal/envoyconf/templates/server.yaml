name: ${name}
typed_config:
  ${filter}
