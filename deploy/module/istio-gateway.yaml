# A patch for an Istio gateway's Deployment, which gives its proxy the library. It needs image volumes.
spec:
  template:
    metadata:
      labels: {plimsoll: module} # what the EnvoyFilter selects
    spec:
      containers:
        - name: istio-proxy
          ports:
            - {name: plimsoll-admin, containerPort: 19090}
          volumeMounts:
            - {name: plimsoll, mountPath: /opt/plimsoll, readOnly: true}
      volumes:
        - name: plimsoll
          image: {reference: "plimsoll:0.2.0"}
