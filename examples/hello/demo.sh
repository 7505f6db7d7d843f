#!/usr/bin/env bash
# Starts a cluster, runs app.yaml in it, shows the mesh at work, and removes it all.
# `make demo` runs this as root, in a network namespace of its own.
#
#   demo.sh BIN    BIN is the folder with the programs proa and hello
set -euo pipefail

bin=$(realpath "$1") here=$(dirname "$(realpath "$0")") work=$(mktemp -d)
export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache
proa() { "$bin/proa" --name demo --data-dir "$work/cluster" "$@"; }
kubectl() { proa kubectl --namespace hello "$@"; }
step() { printf '\n== %s\n' "$*"; }
# Prints the newest line that backend's proxy logged about a caller, once there is one.
proxy_log() {
  for _ in {1..100}; do
    grep "src.identity=spiffe://cluster.local/ns/hello/sa/$1 .*direction=inbound" "$work"/cluster/nodes/*/log/proa/proxy.log |
      tail -n 1 | grep -oE '(src\.identity|dst\.identity|error)=("[^"]*"|\S+)' | sed 's/^/   proxy: /' && return
    sleep 0.05
  done
  return 1
}
trap 'step Cleaning up; proa down --purge; rm -rf "$work"' EXIT

step Starting a cluster
proa up

step Running the application
proa image pack localhost/hello:1 "$bin/hello:/hello" --cmd '/hello serve'
kubectl apply -f "$here/app.yaml"
kubectl wait --for=condition=Available --timeout=60s deployment --all
kubectl get pods -o wide

step frontend calls backend: answered, over mutual TLS
kubectl exec deployment/frontend -- /hello get http://backend
proxy_log frontend

step stranger calls backend: refused, because of who it is
if kubectl exec deployment/stranger -- /hello get http://backend; then
  echo "the policy did not stop the stranger" >&2
  exit 1
fi
proxy_log stranger
