package server

import "time"

const (
	// queueDrainTime is how long waiting requests get to be admitted, once no new ones come, before they are shed.
	queueDrainTime = time.Second
	// flushTime is how long the last replies get to reach Envoy.
	flushTime = time.Second
)

// drain stops the server without failing a request that it has admitted.
func (s *server) drain(delay, timeout time.Duration) {
	s.log.Info("draining", "delay", delay, "timeout", timeout)
	deadline := time.After(timeout)
	s.draining.Store(true)
	s.health.Shutdown()
	// Load balancers take a while to notice that we are not ready, and send requests until they do.
	time.Sleep(delay)

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.grpc.GracefulStop()
	}()
	defer time.AfterFunc(queueDrainTime, func() { s.pools.Drain(false) }).Stop()
	select {
	case <-stopped:
		return
	case <-deadline:
	}

	s.log.Warn("leaving requests to finish uncounted", "streams", s.processor.Open())
	s.pools.Drain(true)
	s.processor.EndStreams()
	for first := true; ; first = false {
		select {
		case <-stopped:
			return
		case <-time.After(flushTime):
		}
		n := s.processor.Finishing()
		if n == 0 {
			return
		}
		if first {
			s.log.Warn("staying until some bodies end, since Envoy's filter does not say that leaving is safe", "streams", n)
		}
	}
}
