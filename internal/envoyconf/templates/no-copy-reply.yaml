# Envoy answers 507 when it has no copy for a retry. Clients try again after a 503.
local_reply_config:
  mappers:
    - filter:
        status_code_filter:
          comparison: {op: EQ, value: {default_value: 507, runtime_key: plimsoll.no_copy_status}}
      status_code: 503
