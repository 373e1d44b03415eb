# A real containerd 2.3. NVSHIM_CONTAINERD is the path of its program, with ctr and
# containerd-shim-runc-v2 beside it.
# timeout: 400
source "$BATS_TEST_DIRNAME/../e2e/helpers.bash"
source "$BATS_TEST_DIRNAME/../e2e/engines.bash"

setup() {
  [[ ${NVSHIM_CONTAINERD:-} ]] || skip "NVSHIM_CONTAINERD does not name a containerd"
  set_up_node
  ln -sf "$(dirname "$NVSHIM_CONTAINERD")"/{containerd,ctr,containerd-shim-runc-v2} /usr/bin/
  ROOT=/etc/containerd/config.toml DROP_IN=/etc/containerd/conf.d/99-nvidia.toml
  containerd_config | install -D -m 644 /dev/stdin "$ROOT"
  build_image
}

teardown() { [[ ${BATS_TEST_COMPLETED:-} ]] || tail -n 20 /run/containerd.log; }

register() { nvidia-ctk runtime configure --runtime containerd "$@"; }
start() {
  start_containerd
  CONTAINERD_PID=$!
}
restart() {
  kill "$CONTAINERD_PID"
  wait "$CONTAINERD_PID" || true
  start
}
are_alive() { for container; do equals "$(in_pod "$container" 'echo alive')" alive || return; done; }
gets_gpu_1() { run pod_runs "$1" gpu-access "$2" && prints "$ONLY_GPU_1"; }

# Usage: keeps_pods VERSION. That is the root file's.
keeps_pods() {
  original=$(engine_files)
  start
  before=$(HANDLER='' start_pod before)
  register --set-as-default --config-source command
  equals "$(grep ^version "$DROP_IN")" "version = $1"
  restart
  are_alive "$before"
  gets_gpu_1 named "$(cri_env NVIDIA_VISIBLE_DEVICES=1)"
  HANDLER='' gets_gpu_1 unnamed "$(cri_env NVIDIA_VISIBLE_DEVICES=1)"
  register --remove
  restart
  are_alive "$before"
  equals "$(engine_files)" "$original"
}

# on: runc/v1

@test "with a version 2 root, configure, restart, remove and restart lose no pod" {
  keeps_pods 2
}

@test "with the root that config migrate prints, they lose none either" {
  containerd config migrate >/run/migrated.toml
  cp /run/migrated.toml "$ROOT"
  keeps_pods 4
}

@test "a version 1 root is edited in place" {
  containerd_config | sed '/^version/d; s/"io.containerd.grpc.v1.cri"/cri/' >"$ROOT"
  register
  start
  gets_gpu_1 named "$(cri_env NVIDIA_VISIBLE_DEVICES=1)"
}

@test "a version 2 root may have its default handler in version 3's table" {
  printf '%s\n' '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]' 'options.SystemdCgroup = true' >>"$ROOT"
  register
  has "$(containerd config dump | grep -A5 runtimes.nvidia.options)" 'SystemdCgroup = true'
}

@test "a drop-in whose version keeps containerd from starting is repaired" {
  sed -i '1a imports = ["/etc/containerd/conf.d/*.toml"]' "$ROOT"
  echo 'version = 4' | install -D /dev/stdin "$DROP_IN"
  run containerd
  fails_with "drop-in config version 4 higher than root config version 2"
  register
  start
  gets_gpu_1 named "$(cri_env NVIDIA_VISIBLE_DEVICES=1)"
}

@test "its own CDI support reads the spec that cdi generate writes" {
  sim_drm
  rm /usr/bin/podman
  nvidia-ctk cdi generate --output /var/run/cdi/nvidia.yaml
  has "$(cat /var/run/cdi/nvidia.yaml)" additionalGids
  start
  HANDLER=runc gets_gpu_1 cdi "cdi_devices { name: 'nvidia.com/gpu=1' }"
}
