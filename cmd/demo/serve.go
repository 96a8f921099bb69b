package main

import (
	"context"
	"fmt"

	"plimsoll/test/rig"
)

const tour = `Envoy, Plimsoll and a test service are running with the files in envoy/. Try:

  curl -i http://%[1]s/

  # Best-effort work may take 52 of the 512 slots. Hold them for 30 s:
  for i in $(seq 52); do curl -so /dev/null -H 'x-priority: best-effort' -H 'x-hold: 30s' http://%[1]s/ & done
  curl -i -H 'x-priority: best-effort' http://%[1]s/    # 503 after the wait
  curl -i -H 'x-priority: critical' http://%[1]s/       # 200

  head -c 40000000 /dev/zero | curl -i --data-binary @- http://%[1]s/    # 413
  curl -s http://%[2]s/metrics | grep ^plimsoll_

The status page is at http://%[2]s/. Ctrl-C stops all three.
`

// serve runs the stack on the ports that envoy.yaml and `extproc serve` use by default.
func serve(ctx context.Context) error {
	shipped, err := rig.Shipped("policy.yaml")
	if err != nil {
		return err
	}
	stack, err := rig.StartStack(rig.StackOptions{
		Service: rig.ServiceOptions{Addr: "127.0.0.1:8080"},
		Server:  &rig.ServerOptions{Policy: shipped, Addr: "127.0.0.1:9002", Admin: "127.0.0.1:9090"},
		Envoy:   rig.EnvoyOptions{Addr: "127.0.0.1:10000", Admin: "127.0.0.1:9901"},
	})
	if err != nil {
		return err
	}
	fmt.Printf(tour, stack.Envoy.Addr, stack.Server.Admin)
	<-ctx.Done()
	return stack.Stop()
}
