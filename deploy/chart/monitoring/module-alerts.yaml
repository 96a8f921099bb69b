# For the module, in place of the group plimsoll-server in alerts.yaml. Narrow job!="" in the same way.
groups:
  - name: plimsoll-module
    rules:
      - alert: PlimsollModuleNotRunning
        # The admin port is open only while a listener has the module. A PodMonitor labels its targets with the port's name.
        expr: up{job!="", endpoint="plimsoll-admin"} == 0 or absent(up{job!="", endpoint="plimsoll-admin"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The module does not answer in a proxy that should have it, so requests there may go uncounted.
