// Command service is the rig's service, for a pod.
package main

import (
	"log"
	"net"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

func main() {
	service, err := rig.StartService(rig.ServiceOptions{Addr: ":8080"})
	if err != nil {
		log.Fatal(err)
	}
	// A forwarded port arrives on loopback, past any sidecar.
	control, err := net.Listen("tcp", "127.0.0.1:8081")
	if err != nil {
		log.Fatal(err)
	}
	for {
		conn, err := control.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go scenario.ServeControl(service, conn)
	}
}
