apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {plimsoll: module} # what the EnvoyFilter selects
    spec:
      containers:
        # Istio's injector merges this into the proxy that it adds, and fills in the image.
        - name: istio-proxy
          image: auto
          ports:
            - {name: plimsoll-admin, containerPort: 19090}
          volumeMounts:
            - {name: plimsoll, mountPath: /opt/plimsoll, readOnly: true}
      volumes:
        - name: plimsoll
          image: {reference: "plimsoll:0.2.0"}
