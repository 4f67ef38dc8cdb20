CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fairlead

.PHONY: build tools test lint bench demo

# Builds bin/controlplane.
build:
	go build -o bin/controlplane ./cmd/controlplane

# Fetches Envoy, etcd and Kubernetes' programs, and the Go modules: tests have no network.
tools:
	go mod download
	test/tools.sh envoy kubernetes

test: tools
	go test -race ./...

lint:
	test/tools.sh lint
	go mod tidy -diff
	go vet ./...
	"$(CACHE)/golangci-lint-2.12.2/bin/golangci-lint" run ./...

# ISTIOD=/path/to/pilot-discovery adds its column. BENCH passes flags: see docs/benchmark.md.
bench: tools
	go run ./test/bench $(if $(ISTIOD),-istiod "$(ISTIOD)") $(BENCH)

demo:
	test/tools.sh envoy
	go run ./test/demo
