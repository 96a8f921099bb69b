# Further flags for `go test`, such as -race or -run.
TESTFLAGS ?=

.PHONY: build test lint demo run bench bench-overload

build:
	CGO_ENABLED=0 go build -trimpath -o bin/extproc ./cmd/extproc

# The end-to-end tests mostly wait, so many more than one a core run at once.
# They build the program themselves, which Go's test cache cannot see.
test:
	go test -count=1 -parallel=24 $(TESTFLAGS) ./...

lint:
	go vet ./...
	go tool -modfile=tools/lint/go.mod golangci-lint run ./...

demo:
	go run ./test/demo

# Not `go run`, which reports Ctrl-C as a failure.
run:
	go build -o bin/demo ./test/demo
	bin/demo -stay

bench:
	go run ./test/bench

# For flags, as in `make bench-overload BENCHFLAGS="-only flood"`, see docs/overload.md.
bench-overload:
	go run ./test/overload $(BENCHFLAGS)
