# Further flags for `go test`, such as -race or -run.
TESTFLAGS ?=
PACKAGES ?= ./...

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist

.PHONY: build module test test-harm test-istio test-kind lint demo run bench bench-overload bench-adaptive soak dist

build:
	CGO_ENABLED=0 go build -trimpath -o bin/extproc ./cmd/extproc

# Needs a C compiler.
module:
	tools/module "$(VERSION)" bin/libplimsoll.so

# The end-to-end tests mostly wait, so many more than one a core run at once.
# They build the program themselves, which Go's test cache cannot see.
test:
	go test -count=1 -parallel=24 -timeout=20m $(TESTFLAGS) $(PACKAGES)

# Every case of the comparison with plain Envoy, of which `make test` runs a sample.
test-harm:
	go test -count=1 -parallel=8 -timeout=60m $(TESTFLAGS) ./test/harm -all

# Istio's own translation. Its module is no tagged release, so CI does without it. Needs helm and kubectl.
test-istio:
	go build -C tools/istio -o ../../bin/istio .
	CI=true go test -count=1 -tags=istio -run=Istio $(TESTFLAGS) ./test/deploy

# A real cluster. Needs Docker, helm and kubectl.
test-kind:
	go build -C tools/kind -o ../../bin/kind sigs.k8s.io/kind
	CI=true go test -count=1 -tags=kind -timeout=45m -v $(TESTFLAGS) ./test/kind

lint:
	go vet -tags=istio,kind ./...
	go tool -modfile=tools/lint/go.mod golangci-lint run --build-tags=istio,kind ./...

demo:
	go run ./cmd/demo

# Not `go run`, which reports Ctrl-C as a failure.
run:
	go build -o bin/demo ./cmd/demo
	bin/demo -stay

bench:
	go run ./cmd/bench $(BENCHFLAGS)

# For flags, as in `make bench-overload BENCHFLAGS="-only flood"`, see docs/overload.md.
bench-overload:
	go run ./cmd/overload $(BENCHFLAGS)

# About ten minutes, with BENCHFLAGS=-envoy too.
bench-adaptive:
	go run ./cmd/simulate $(BENCHFLAGS)

# Thirty minutes and five million requests. Needs valkey-server.
soak:
	go run ./cmd/soak $(SOAKFLAGS)

dist:
	tools/dist "$(VERSION)" "$(DIST)" $(PLATFORMS)
