# Clusters and tests need root, and run in network namespaces of their own.

export CGO_ENABLED := 0
BIN  := $(CURDIR)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# Tests find their programs here, and only their binaries run as root.
TEST_PATH := $(BIN)/tools:$(PATH):/usr/sbin:/sbin
TEST_ENV  := "PATH=$(TEST_PATH)" "PROA_BIN=$(BIN)" "GOMODCACHE=$(shell go env GOMODCACHE)" GOFLAGS=-buildvcs=false CGO_ENABLED=0
GO_TEST   := go test -count=1 -parallel 4 -timeout 25m -exec '$(SUDO) env $(TEST_ENV)'

.PHONY: build demo test lint twin clients bench bench-scale test-programs clean

build:
	go build -ldflags='-s -w' -o bin/ ./cmd/proa

demo: build
	go build -o bin/ ./examples/hello
	$(SUDO) unshare --net examples/hello/demo.sh bin

test: test-programs
	$(GO_TEST) ./...

test-programs: build
	go build -ldflags='-s -w' -o bin/ ./examples/hello ./e2e/tester
	scripts/fetch-test-programs bin/tools

lint: bin/golangci-lint
	bin/golangci-lint run ./...
	go vet ./...
	cd e2e/operator && $(BIN)/golangci-lint run ./... && go vet ./...

bin/golangci-lint:
	GOBIN=$(BIN) go install $(LINT)

# The scenarios that use no mesh, on upstream Kubernetes: the proof that they ask the right thing.
twin: test-programs
	go test -c -o bin/e2e.test ./e2e
	$(SUDO) env "PATH=$(TEST_PATH)" bench/twin $(BIN) $(ONLY)

# Stock Helm, k9s, controller-runtime and upstream's components, against proa.
clients: PROA_TOOLS ?= $(HOME)/.cache/proa-tools
clients: test-programs
	go build -C e2e/operator -ldflags='-s -w' -o $(BIN)/ .
	$(SUDO) env "PATH=$(TEST_PATH)" scripts/fetch-clients $(PROA_TOOLS)
	$(GO_TEST) ./e2e -run 'TestClients/$(ONLY)' -clients $(PROA_TOOLS)

# proa beside upstream Kubernetes, in one run. About seven minutes.
bench: test-programs
	$(SUDO) env "PATH=$(TEST_PATH)" bench/compare $(BIN)

# 10,000 pods on 500 nodes, beside upstream's controller manager and scheduler.
bench-scale: build
	$(SUDO) env "PATH=$(TEST_PATH)" bench/scale $(BIN)

clean:
	rm -rf bin
