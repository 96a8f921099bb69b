package rig

// Page returns a page of the server's admin port. Any status but 200 is an error.
func (s *Server) Page(path string) (string, error) { return get(s.Admin, path) }

// Metrics returns Envoy's statistics as Prometheus gets them.
func (e *Envoy) Metrics() (string, error) { return get(e.Admin, "/stats/prometheus") }
