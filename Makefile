# Clusters and tests need root, and run in network namespaces of their own.

export CGO_ENABLED := 0
BIN  := $(CURDIR)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
CSI_SANITY := github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@v5.6.0
CRI_TOOLS := sigs.k8s.io/cri-tools@v1.37.0
NODE_SCENARIOS := Test(Twin|Proa)/^(node_|pod_|probe|stream|autoscaling|debug|environment|graceful_stop|isolation|resize|restarts)
# Tests find their programs here, and only their binaries run as root.
TEST_PATH := $(BIN)/tools:$(PATH):/usr/sbin:/sbin
TEST_ENV  := "PATH=$(TEST_PATH)" "PROA_BIN=$(BIN)" "GOMODCACHE=$(shell go env GOMODCACHE)" GOFLAGS=-buildvcs=false CGO_ENABLED=0
GO_TEST   := go test -count=1 -parallel 4 -timeout 25m -exec '$(SUDO) env $(TEST_ENV)'

.PHONY: build image dist test-dist test-dashboard demo test critest csi-sanity test-cgroup2 test-cycles test-race test-upgrade chaos soak fuzz lint twin clients gateway-conformance bench bench-density bench-scale bench-capacity bench-growth bench-endpoints bench-mesh bench-gateway bench-xds test-programs clean

build:
	go build -ldflags='-s -w' -o bin/ ./cmd/proa

# Archives and Debian packages, for ARCH or else amd64 and arm64.
dist:
	packaging/build dist $(ARCH)

# The packages, a build of a clone, and the production guide.
test-dist: test-programs
	rm -rf bin/dist
	packaging/build bin/dist amd64
	git clone --quiet file://$(CURDIR) bin/dist/cloned
	go build -C bin/dist/cloned -ldflags='-s -w' ./cmd/proa
	$(GO_TEST) ./e2e -run 'TestGuides/(packages|production)' -dist $(BIN)/dist
	rm -rf bin/dist

# The mesh's image for another Kubernetes, as an OCI archive.
IMAGE ?= localhost/proa:latest
image: build
	bin/proa image pack $(IMAGE) bin/proa:/proa $(wildcard /etc/ssl/certs/ca-certificates.crt) -o bin/proa-image.tar

demo: build
	go build -o bin/ ./examples/hello
	$(SUDO) unshare --net examples/hello/demo.sh bin

test: test-programs
	$(GO_TEST) ./...

test-programs: build
	go build -ldflags='-s -w' -o bin/ ./examples/hello ./e2e/tester ./e2e/csidriver
	scripts/fetch-test-programs bin/tools

# The dashboard in Chromium. Its pictures are left in bin/screenshots.
test-dashboard: test-programs
	command -v chromium || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qqy --no-install-recommends chromium fonts-inter; }
	mkdir -p bin/screenshots
	$(GO_TEST) ./e2e -run TestDashboard -browser chromium -screenshots $(BIN)/screenshots

lint: bin/golangci-lint
	bin/golangci-lint run ./...
	go vet ./...
	cd e2e/operator && $(BIN)/golangci-lint run ./... && go vet ./...
	cd e2e/grpcxds && $(BIN)/golangci-lint run ./... && go vet ./...
	cd e2e/peers && $(BIN)/golangci-lint run ./... && go vet ./...
	cd e2e/gatewayapi && $(BIN)/golangci-lint run ./... && go vet ./...

bin/golangci-lint:
	GOBIN=$(BIN) go install $(LINT)

# The CRI validation suite, on proa and on Debian's containerd.
critest: test-programs bin/critest
	go build -o bin/ ./e2e/standins
	$(SUDO) env "PATH=$(TEST_PATH)" scripts/critest $(BIN) '$(ONLY)'

bin/critest:
	go mod download $(CRI_TOOLS)
	go test -C "$$(go env GOMODCACHE)/$(CRI_TOOLS)" -c -vet=off -o $(BIN)/critest ./cmd/critest

# kubernetes-csi's sanity suite, on the driver that the storage scenarios use.
csi-sanity: test-programs
	GOBIN=$(BIN) go install $(CSI_SANITY)
	go test -count=1 -exec '$(SUDO) env $(TEST_ENV) CSI_SANITY=1' -v ./e2e -run TestLocal/csi_sanity

# The runtime's tests and the node's scenarios, in an emulated guest with cgroup v2, SELinux and AppArmor.
test-cgroup2: test-programs
	go test -c -o bin/ ./e2e ./internal/node/runtime
	scripts/guest $(BIN) 'runtime.test -test.v -test.run SELinux' selinux
	scripts/guest $(BIN) "runtime.test -test.v -cycles 10; e2e.test -test.v -test.parallel 2 -patience 5m -test.run '$(or $(ONLY),$(NODE_SCENARIOS))'"

# Every Fuzz function, each for FUZZTIME.
FUZZTIME ?= 20s
fuzz:
	$(SUDO) env "PATH=$(PATH)" CGO_ENABLED=0 scripts/fuzz $(FUZZTIME) '$(ONLY)'

# Ten seeds of 22 short faults, and three whose faults outlast a node's lease. SEED=N runs one.
CHAOS := $(GO_TEST) -timeout 2h -v ./e2e/chaos -logs $(BIN)/chaos-logs
chaos: test-programs
	$(CHAOS) -run TestChaos -faults 22 $(if $(SEED),-seed $(SEED),-seeds 10)
	$(if $(SEED),,for seed in 15 24 43; do $(CHAOS) -run TestChaos -seed $$seed -faults 3 -shortest 60s -longest 70s || exit; done)

soak: test-programs
	$(CHAOS) -run TestSoak -soak $(or $(FOR),30m)

# A rolling upgrade from the program OLDER, or else from a build of the revision FROM.
test-upgrade: test-programs
ifndef OLDER
	rm -rf bin/older && mkdir bin/older && git archive $(or $(FROM),HEAD~) | tar -x -C bin/older
	go build -C bin/older -buildvcs=false -ldflags='-s -w' ./cmd/proa
	mv bin/older/proa bin/proa-older && rm -rf bin/older
endif
	$(CHAOS) -run TestRollingUpgrade -older $(abspath $(or $(OLDER),bin/proa-older))

# The scenarios, on a proa with the race detector. It is linked statically, as it is also its proxies' image.
test-race: test-programs
	CGO_ENABLED=1 go build -race -tags netgo,osusergo -ldflags='-s -w -linkmode=external -extldflags=-static' -o bin/race/ ./cmd/proa
	cp bin/hello bin/tester bin/csidriver bin/race/
	go test -c -o bin/race/ ./e2e
	$(SUDO) env $(TEST_ENV) scripts/test-race $(BIN)/proa $(BIN)/race -test.run '$(or $(ONLY),Test(Twin|Proa|Nodes|Local))'

test-cycles: test-programs
	$(GO_TEST) -v ./internal/node/runtime -run PodCycles -cycles 1000

# The scenarios that use no mesh, on upstream Kubernetes: the proof that they ask the right thing.
twin: test-programs
	go test -c -o bin/e2e.test ./e2e
	$(SUDO) env "PATH=$(TEST_PATH)" bench/twin $(BIN) $(ONLY)

# Stock Helm, k9s, controller-runtime and upstream's components, against proa.
clients: PROA_TOOLS ?= $(HOME)/.cache/proa-tools
clients: test-programs
	go build -C e2e/operator -ldflags='-s -w' -o $(BIN)/ .
	go build -C e2e/grpcxds -ldflags='-s -w' -o $(BIN)/ .
	go build -C e2e/peers -ldflags='-s -w' -o $(BIN)/ ./...
	$(SUDO) env "PATH=$(TEST_PATH)" scripts/fetch-clients $(PROA_TOOLS)
	$(GO_TEST) ./e2e -run 'TestClients/$(ONLY)' -clients $(PROA_TOOLS)

# Gateway API's conformance suite, on three nodes. A whole run rewrites the report.
gateway-conformance: build
	go test -C e2e/gatewayapi -c -vet=off -o $(BIN)/ .
	go build -C e2e/gatewayapi -o $(BIN)/ ./meshecho sigs.k8s.io/gateway-api/conformance/echo-basic
	$(SUDO) env "PATH=$(TEST_PATH)" scripts/gateway-conformance $(BIN) $(if $(ONLY),-run-test $(ONLY),-report-output e2e/gatewayapi/report.yaml)

# proa beside upstream Kubernetes, in one run. About seven minutes.
bench: test-programs
	$(SUDO) env "PATH=$(TEST_PATH)" bench/compare $(BIN)

# What a pod costs on a full node.
bench-density: test-programs
	$(SUDO) env "PATH=$(TEST_PATH)" bench/compare $(BIN) density

# 10,000 pods on 500 nodes, beside upstream's controller manager and scheduler.
bench-scale: build
	$(SUDO) env "PATH=$(TEST_PATH)" bench/scale $(BIN)

# One server with 100 and with 1,000 nodes, and 30 pods on each.
bench-capacity: build
	go build -o bin/ ./bench/capacity
	$(SUDO) env "PATH=$(TEST_PATH)" unshare --net bin/capacity $(BIN) $(NODES)

# What single changes cost, among 500 and among 5,000 pods and claims.
bench-growth: test-programs
	$(SUDO) env "PATH=$(TEST_PATH)" bench/growth $(BIN)

# An endpoint's change to its first packet at 5,000 Services, beside kube-proxy.
bench-endpoints: build
	$(SUDO) env "PATH=$(TEST_PATH)" bench/endpoints $(BIN)

# The L7 proxy's requests per second, beside HAProxy's.
bench-gateway: build
	$(SUDO) env "PATH=$(TEST_PATH)" bench/gateway $(BIN)

# The node proxy beside a pair of HAProxy doing mutual TLS. About five minutes.
bench-mesh: test-programs
	$(SUDO) env "PATH=$(TEST_PATH)" bench/mesh $(BIN)

# A change on its way to 2,000 simulated proxies.
bench-xds: build
	go build -o bin/ ./bench/xds
	bin/xds $(BIN) $(if $(SIDECARS),sidecars)

clean:
	rm -rf bin
