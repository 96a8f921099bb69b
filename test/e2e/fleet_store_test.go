package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

func (f fleet) startStore(addr string, args ...string) *rig.Valkey {
	store, err := rig.StartValkey(addr, append(args, "--dir", f.t.TempDir())...)
	rig.Check(f.t, err)
	f.t.Cleanup(store.Stop)
	return store
}

func (f fleet) command(store *rig.Valkey, words ...string) {
	f.t.Helper()
	_, err := store.Do(words...)
	require.NoError(f.t, err)
}

func (f fleet) awaitAnswer(store *rig.Valkey, want string, words ...string) {
	f.t.Helper()
	await(f.t, want, true, func() bool {
		// A failover hangs up on every client, this one included.
		answer, err := store.Do(words...)
		return err == nil && strings.Contains(fmt.Sprint(answer), want)
	})
}

func (f fleet) freeAddr() string {
	addr, err := rig.FreeAddr()
	require.NoError(f.t, err)
	return addr
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

// tenThrough is a pool of ten slots, with these keys under fleet.
func tenThrough(keys string, values ...any) rig.ServerOptions {
	return sharing("requests: 10", "fleet: {"+fmt.Sprintf(keys, values...)+"}")
}

// requireSharing requires that each replica in turn can have all ten slots, which no fallback allows.
func (f fleet) requireSharing(replicas ...*stack) {
	f.t.Helper()
	for _, s := range replicas {
		gate := f.gate()
		h := s.press(12, gate, request{})
		s.requireExactly(10, gate)
		s.finish(h)
	}
	assert.Equal(f.t, 10, f.Service.Peak().Requests)
}

func (s *stack) awaitLog(text string) {
	s.t.Helper()
	await(s.t, text, true, func() bool { return strings.Contains(s.Server.Log(), text) })
}

func TestFleetOverTLSBelievesOnlyItsCA(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		f := newFleet(t, front)
		dir, addr := t.TempDir(), f.freeAddr()
		loopback(rig.NewAuthority(t)).write(t, dir)
		f.startStore(addr, "--port", "0", "--tls-port", portOf(addr), "--tls-auth-clients", "no",
			"--tls-cert-file", filepath.Join(dir, "cert"), "--tls-key-file", filepath.Join(dir, "key"))
		server := tenThrough("url: 'valkeys://%s', ca_file: '%s'", addr, filepath.Join(dir, "ca"))
		f.requireSharing(f.addThree(server))

		doubter := f.add(tenThrough("url: 'valkeys://%s'", addr))
		doubter.awaitLog("certificate")
		assert.Equal(t, 1, doubter.metric(fleetFallback))
	})
}

func TestFleetPasswordIsReadAfreshAndNeverShown(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		f := newFleet(t, front)
		// It is long, as a store cuts short what it quotes.
		const mark = "sesame"
		password, file := strings.Repeat(mark, 40), filepath.Join(t.TempDir(), "password")
		require.NoError(t, overwrite(file, password+"-wrong\n"))
		through := func(store *rig.Valkey) *stack {
			return f.add(tenThrough("url: '%s', password_file: '%s'", store.URL(), file))
		}
		s := through(f.startStore("", "--requirepass", password))
		s.awaitLog("WRONGPASS")
		quoted := through(f.startStore("", "--rename-command", "HELLO", "", "--rename-command", "AUTH", ""))
		quoted.awaitLog("unknown command")
		shown := s.metrics() + quoted.metrics()

		require.NoError(t, overwrite(file, password+"\n"))
		f.requireSharing(s)
		assert.NotContains(t, shown+s.metrics()+s.Server.Log()+quoted.Server.Log(), mark)
	})
}

func TestFleetNeedsOnlyThePermissionsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/fleet.md")
	require.NoError(t, err)
	rules := regexp.MustCompile("ACL SETUSER plimsoll on >PASSWORD ([^`]+)`").FindSubmatch(manual)
	require.NotNil(t, rules)
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		f, file := newFleet(t, front), filepath.Join(t.TempDir(), "password")
		require.NoError(t, overwrite(file, "sesame"))
		store := f.startStore("")
		_, err := store.Do(append([]string{"ACL", "SETUSER", "plimsoll", "on", ">sesame"}, strings.Fields(string(rules[1]))...)...)
		require.NoError(t, err)
		f.requireSharing(f.add(tenThrough("url: 'valkey://plimsoll@%s', password_file: '%s'", store.Addr, file)))
	})
}

func TestFleetFollowsASentinelFailover(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		f := newFleet(t, front)
		primary := f.startStore("", "--repl-diskless-sync-delay", "0")
		standby := f.startStore("", "--replicaof", "127.0.0.1", portOf(primary.Addr))
		f.awaitAnswer(standby, "master_link_status:up", "INFO", "replication")
		config := filepath.Join(t.TempDir(), "sentinel.conf")
		require.NoError(t, overwrite(config, "sentinel monitor main 127.0.0.1 "+portOf(primary.Addr)+" 1\n"+
			"sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"))
		sentinel := f.startStore("", config, "--sentinel")
		f.awaitAnswer(sentinel, "master-link-status:ok", "SENTINEL", "REPLICAS", "main")

		a, b, c := f.addThree(tenThrough("url: '%s?master_set=main'", sentinel.URL()))
		held := a.hold(3, request{}) // no more than its fallback, in case the failover is slow
		primary.Stop()
		f.awaitAnswer(standby, "role:master", "INFO", "replication")
		gate := f.gate()
		more := b.press(12, gate, request{})
		b.requireExactly(7, gate)
		a.finish(held, more)
		f.requireSharing(a, c)
	})
}

func TestFleetWorksOnACluster(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		f := newFleet(t, front)
		var nodes []*rig.Valkey
		for _, slots := range [][2]string{{"0", "5000"}, {"5001", "11000"}, {"11001", "16383"}} {
			bus := portOf(f.freeAddr())
			node := f.startStore("", "--cluster-enabled", "yes", "--cluster-port", bus)
			f.command(node, "CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1])
			for _, other := range nodes {
				f.command(other, "CLUSTER", "MEET", "127.0.0.1", portOf(node.Addr), bus)
			}
			nodes = append(nodes, node)
		}
		var replicas []*stack
		for _, node := range nodes {
			f.awaitAnswer(node, "cluster_state:ok", "CLUSTER", "INFO")
		}
		for _, node := range nodes { // so two are told of a node that does not have the key
			replicas = append(replicas, f.add(tenThrough("url: '%s'", node.URL())))
		}
		require.NoError(t, f.AwaitLeases())
		f.requireSharing(replicas...)
	})
}
