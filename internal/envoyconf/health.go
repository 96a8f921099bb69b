package envoyconf

import "fmt"

// judgeHealth looks for a cluster that would go on calling a replica of the server that has stopped.
func judgeHealth(cluster tree, harm string) (found findings) {
	if several := severalEndpoints(cluster); several != "" && len(cluster.get("health_checks").items()) == 0 {
		found.add(noHealthCheck, fmt.Sprintf("cluster %s %s, and no health check", cluster.name(), several),
			"when a replica stops, Envoy still sends it a share of the calls, and for that share "+harm,
			"add the gRPC health check that `extproc generate` prints")
	}
	return found
}

// severalEndpoints says why a cluster may have more than one, if it may.
func severalEndpoints(cluster tree) string {
	kind, endpoints := cluster.get("type"), endpointsOf(cluster)
	_, custom := cluster.get("cluster_type", "typed_config").unpack()
	// A logical DNS cluster uses one address at a time, so a health check has no other to turn to.
	allAddresses := kind.isEnum("STRICT_DNS", 1) ||
		cluster.get("cluster_type").name() == "envoy.cluster.dns" && !custom.get("all_addresses_in_single_endpoint").isTrue()
	switch {
	case len(endpoints) > 1:
		return fmt.Sprintf("has %d endpoints", len(endpoints))
	case kind.isEnum("EDS", 3):
		return "gets its endpoints from a control plane"
	case allAddresses && len(endpoints) == 1 && endpoints[0].isDNSName() && endpoints[0].host != "localhost":
		return "gets its endpoints from DNS"
	}
	return ""
}
