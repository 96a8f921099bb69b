- applyTo: CLUSTER
  match:
    context: ${context}
    ${proxy}
  patch:
    operation: ADD
    value:
      ${value}
