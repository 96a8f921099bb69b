// Package released holds this code to what earlier releases gave their users. The files in
// testdata are those releases' own, or were recorded from them, so they must never be edited.
package released

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

const release = "testdata/0.1.0"

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(release, name))
	require.NoError(t, err)
	return string(text)
}

func start(t *testing.T, server rig.ServerOptions) *rig.Stack {
	stack, err := rig.StartStack(rig.StackOptions{Server: &server})
	rig.Check(t, err)
	t.Cleanup(func() { assert.NoError(t, stack.Stop()) })
	return stack
}

func status(t *testing.T, stack *rig.Stack) int {
	resp, err := http.Get(stack.Envoy.URL())
	require.NoError(t, err)
	resp.Body.Close()
	return resp.StatusCode
}

func onBothFronts(t *testing.T, test func(t *testing.T, module bool)) {
	t.Parallel()
	for _, front := range rig.LatestFronts() {
		t.Run(front.String(), func(t *testing.T) {
			t.Parallel()
			test(t, front.Module)
		})
	}
}

func TestPoliciesAreServed(t *testing.T) {
	files, err := os.ReadDir(filepath.Join(release, "policies"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	onBothFronts(t, func(t *testing.T, module bool) {
		for _, file := range files {
			stack := start(t, rig.ServerOptions{Policy: read(t, "policies/"+file.Name()), Module: module})
			assert.Equal(t, http.StatusOK, status(t, stack), file.Name())
		}
	})
}

func TestEnvoyFileStillHoldsSlotsAndCaps(t *testing.T) {
	t.Parallel()
	service, err := rig.StartService(rig.ServiceOptions{})
	require.NoError(t, err)
	defer service.Stop()
	// That release had no watch_bodies, and always watched.
	server, err := rig.StartServer(rig.ServerOptions{Policy: strings.TrimPrefix(scenario.Policy, "watch_bodies: true\n")})
	require.NoError(t, err)
	defer func() { assert.NoError(t, server.Stop()) }()

	options := rig.EnvoyOptions{}
	for _, addr := range []*string{&options.Addr, &options.Admin} {
		*addr, err = rig.FreeAddr()
		require.NoError(t, err)
	}
	config := read(t, "envoy.yaml")
	var ports []string
	for usual, addr := range map[string]string{"10000": options.Addr, "9901": options.Admin, "9002": server.Addr, "8080": service.Addr} {
		_, port, _ := strings.Cut(addr, ":")
		ports = append(ports, "port_value: "+usual+"}", "port_value: "+port+"}")
	}
	options.Bootstrap = []byte(strings.NewReplacer(ports...).Replace(config))
	envoy, err := rig.StartEnvoy(options)
	rig.Check(t, err)
	defer envoy.Stop()
	scenario.Local(t, envoy, service).Run()
}

// sharing is the policy under which metrics.txt and call.json were recorded, apart from its mode.
func sharing(t *testing.T, mode string) (policy string, store *rig.Valkey) {
	store, err := rig.StartValkey("")
	rig.Check(t, err)
	t.Cleanup(store.Stop)
	return fmt.Sprintf("{mode: %s, fleet: {url: %q}, pools: {default: {shared: true, requests: 10}}}", mode, store.URL()), store
}

func TestMetricsKeepTheirNamesTypesLabelsAndBuckets(t *testing.T) {
	onBothFronts(t, func(t *testing.T, module bool) {
		policy, _ := sharing(t, "shadow")
		page, err := start(t, rig.ServerOptions{Policy: policy, Module: module}).Server.Metrics()
		require.NoError(t, err)
		for line := range strings.Lines(read(t, "metrics.txt")) {
			// The module has problems of its own.
			if series := strings.TrimSpace(line); !module || !strings.HasPrefix(series, "plimsoll_misconfigured") {
				assert.True(t, strings.Contains(page, "\n"+series+" ") || strings.Contains(page, "\n"+line), series)
			}
		}
	})
}

// The old replica is that release's script, with a call in which it holds the whole limit.
func TestOldAndNewReplicasShareOneLimit(t *testing.T) {
	onBothFronts(t, func(t *testing.T, module bool) {
		policy, store := sharing(t, "enforce")
		script := read(t, "lease.lua")
		var call map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(read(t, "call.json")), &call))

		var replicas atomic.Int64 // as the old one hears
		var old sync.WaitGroup
		ctx, stopOld := context.WithCancel(t.Context())
		defer old.Wait()
		defer stopOld()
		old.Go(func() {
			for n, renewals := 1, time.Tick(100*time.Millisecond); ctx.Err() == nil; n++ {
				call["call"], call["answered"] = fmt.Append(nil, n), fmt.Append(nil, n-1)
				text, _ := json.Marshal(call) // it was read from JSON
				if rows, err := store.Do("EVAL", script, "1", "plimsoll:v1:default:default", "old", string(text)); assert.NoError(t, err) {
					replicas.Store(rows.([]any)[0].([]any)[0].(int64))
				}
				<-renewals
			}
		})
		await := func(what string, holds func() bool) {
			require.NoError(t, rig.Poll(func() error {
				if !holds() {
					return fmt.Errorf("not yet: %s", what)
				}
				return nil
			}))
		}
		await("the old replica has its lease", func() bool { return replicas.Load() == 1 })
		stack := start(t, rig.ServerOptions{Policy: policy, Module: module})
		await("the old replica sees the new", func() bool { return replicas.Load() == 2 })
		assert.Equal(t, http.StatusServiceUnavailable, status(t, stack))
		assert.Zero(t, stack.Service.Peak().Requests)

		stopOld()
		await("the new replica takes over", func() bool { return status(t, stack) == http.StatusOK })
	})
}
