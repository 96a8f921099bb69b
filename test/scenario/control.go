package scenario

import (
	"io"
	"net/rpc"
	"sync"

	"plimsoll/test/rig"
)

// ServeControl lets a Target at the other end of conn steer the service, which
// may be in a cluster. It returns when conn is closed.
func ServeControl(service *rig.Service, conn io.ReadWriteCloser) {
	server := rpc.NewServer()
	_ = server.Register(&Control{service: service}) // fails only for a type with no methods
	server.ServeConn(conn)
}

// Control is the service as net/rpc shows it.
type Control struct {
	service *rig.Service
	gates   sync.Map // name to *rig.Gate
}

// NewGate makes a closed gate.
func (c *Control) NewGate(stage rig.Stage, name *string) error {
	gate := c.service.NewGate(stage)
	c.gates.Store(gate.Name, gate)
	*name = gate.Name
	return nil
}

// Arrived counts the requests that have reached a gate.
func (c *Control) Arrived(name string, n *int) error {
	*n = c.gate(name).Arrived()
	return nil
}

// Open opens a gate.
func (c *Control) Open(name string, _ *struct{}) error {
	c.gate(name).Open()
	return nil
}

// Seen counts the requests that have reached the service.
func (c *Control) Seen(_ struct{}, n *int) error {
	*n = c.service.Seen()
	return nil
}

func (c *Control) gate(name string) *rig.Gate {
	gate, _ := c.gates.Load(name)
	return gate.(*rig.Gate)
}
