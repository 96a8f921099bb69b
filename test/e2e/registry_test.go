package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

func TestRegistryExampleKeepsPushesFromPulls(t *testing.T) {
	const uploads = "/v2/shop/web/blobs/uploads/"
	onLatestEnvoy(t, example(t, "registry.yaml"), func(t *testing.T, s *stack) {
		assert.Equal(t, exempt, s.classOf(request{path: "/v2/"}))
		assert.Equal(t, "default low", s.classOf(request{path: "/v2/_catalog?n=100"}))
		download := s.holdMidBody(request{path: "/v2/shop/web/blobs/sha256:ab12"})
		s.awaitEmpty()

		push := request{method: http.MethodPatch, path: uploads + "7f?_state=x", body: payload(3 * mib)}
		assert.Equal(t, mib, s.weigh(push))
		s.requireShed(s.dial(http.MethodPut, uploads+"7f", "Content-Length: "+strconv.Itoa(10<<30+1)).head(), "too_large")
		s.requireShed(s.dial(http.MethodPut, "/v2/shop/web/manifests/1", "Content-Length: "+strconv.Itoa(5*mib)).head(), "too_large")

		push.body = payload(kib)
		pushes, waiting := s.hold(32, push), s.enqueue(1, push)
		s.requireServed(s.do(request{path: "/v2/shop/web/manifests/1"}))
		s.finish(pushes, waiting, download)
	})
}

func TestFixedWeightKeepsACapOnSize(t *testing.T) {
	onEveryEnvoy(t, pool("bytes: 1MiB, weigh: decoded", "rules: [{body: 64KiB, max_body: 2MiB}]"), func(t *testing.T, s *stack) {
		for name, r := range framings {
			r.body, r.headers = payload(2*mib), headers{"Content-Encoding": "gzip"}
			assert.Equal(t, 64*kib, s.weigh(r), name)
			r.action = rig.Echo
			s.assertEchoed(r.body, s.do(r), name)
			if r.body, r.action = payload(2*mib+1), ""; r.protocol == http2 {
				refusal := s.do(r)
				s.requireShed(refusal, "too_large")
				assert.Contains(t, string(refusal.body), "2MiB", name)
			}
			s.awaitEmpty()
		}
	})
}

const registryConfig = `
version: 0.1
log: {level: warn, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: %q}
`

func TestSkopeoPushesAndPullsALargeLayer(t *testing.T) {
	skopeo, err := rig.LookPath("run .ci/install, or install skopeo", "skopeo")
	rig.Check(t, err)
	registry, err := rig.LookPath("run .ci/install, or install Debian's docker-registry", "docker-registry")
	rig.Check(t, err)
	image := t.TempDir()
	layer := writeImage(t, image, 150*mib)
	// The fronts take turns, and run before the parallel tests, since this keeps both cores busy.
	for _, front := range rig.LatestFronts() {
		t.Run(front.String(), func(t *testing.T) {
			addr, edit := realService(t)
			dir := t.TempDir()
			config := filepath.Join(dir, "config.yaml")
			require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, registryConfig, dir, addr), 0o600))
			process, err := rig.StartProcess([]string{"OTEL_TRACES_EXPORTER=none"}, registry, "serve", config)
			require.NoError(t, err)
			defer process.Stop()
			require.NoError(t, process.AwaitReady(addr, "/v2/"))
			policy := example(t, "registry.yaml")
			s := startStack(t, front, rig.ServiceOptions{}, policy, edit)
			defer s.stop()
			copyImage := func(from, to string) error {
				_, err := rig.Output("", skopeo, "--insecure-policy", "copy", "--src-tls-verify=false", "--dest-tls-verify=false", from, to)
				return err
			}
			remote, pulled := "docker://"+s.Envoy.Addr+"/shop/web:1", t.TempDir()

			s.reload(rig.ServerOptions{Policy: strings.Replace(policy.Policy, "max_body: 10GiB", "max_body: 8MiB", 1)})
			require.Error(t, copyImage("dir:"+image, remote))
			assert.Positive(t, s.metric(shed, "reason=too_large"))

			s.reload(policy)
			require.NoError(t, copyImage("dir:"+image, remote))
			require.NoError(t, copyImage(remote, "dir:"+pulled))
			got, err := os.ReadFile(filepath.Join(pulled, layer))
			require.NoError(t, err)
			assert.Equal(t, layer, digest(got))
		})
	}
}

func digest(blob []byte) string { return fmt.Sprintf("%x", sha256.Sum256(blob)) }

// writeImage lays out an image as skopeo's dir: transport has it, and returns the name of its one layer.
func writeImage(t *testing.T, dir string, size int) (layerName string) {
	var archive, layer bytes.Buffer
	files := tar.NewWriter(&archive)
	require.NoError(t, files.WriteHeader(&tar.Header{Name: "data", Size: int64(size), Mode: 0o644}))
	_, err := files.Write(payload(size))
	require.NoError(t, errors.Join(err, files.Close()))
	z, _ := gzip.NewWriterLevel(&layer, gzip.NoCompression) // fails only for a bad level
	_, err = z.Write(archive.Bytes())
	require.NoError(t, errors.Join(err, z.Close()))

	write := func(name string, content []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	blob := func(mediaType string, content []byte) (descriptor string) {
		write(digest(content), content)
		return fmt.Sprintf(`{"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %d}`, mediaType, digest(content), len(content))
	}
	config := fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}`, digest(archive.Bytes()))
	write("manifest.json", fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": %s, "layers": [%s]}`,
		blob("config.v1+json", config), blob("layer.v1.tar+gzip", layer.Bytes())))
	write("version", []byte("Directory Transport Version: 1.1\n"))
	return digest(layer.Bytes())
}
