package deploy

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"plimsoll/test/rig"
)

// Running it needs Docker. This covers what a change elsewhere could break.
func TestComposeOpensTheShippedListener(t *testing.T) {
	t.Parallel()
	envoy := at(parse(t, read(t, "compose.yaml"))[0], "services", "envoy")
	assert.Equal(t, "docker.io/envoyproxy/envoy:v"+rig.LatestEnvoy, at(envoy, "image"))

	config := parse(t, run(t, read(t, "envoy/envoy.yaml"), "sed", at(envoy, "environment", "OPEN_LISTENER").(string)))[0]
	assert.Equal(t, object{"address": "0.0.0.0", "port_value": 10000},
		at(config, "static_resources", "listeners", 0, "address", "socket_address"))
	assert.Equal(t, "127.0.0.1", at(config, "admin", "address", "socket_address", "address"))
}
