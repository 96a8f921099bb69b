# Refuses nothing until you take this line out and give a pool limits. They are for each pod.
mode: shadow
# Callers in the mesh would retry UNAVAILABLE, and eject a pod for its 503s.
reply: {status: 429, grpc_status: RESOURCE_EXHAUSTED}
