# A real CRI-O with running pods. NVSHIM_CRIO is the path of its program, with pinns beside it.
# Debian 12's crun refuses the specs that it writes, so run `tests/lanes/fetch build/lanes engines` first.
# timeout: 400
source "$BATS_TEST_DIRNAME/../lanes/engines-node.bash"

# The kubelet gives each container a pid namespace of its own, so CRI-O starts no infra container.
export CRI_SOCKET=/run/crio/crio.sock NAMESPACES='pid: CONTAINER'

setup() {
  [[ ${NVSHIM_CRIO:-} ]] || skip "NVSHIM_CRIO does not name a crio"
  set_up_todays_node
  ln -s "$NVSHIM_CRIO" /usr/bin/crio
  ln -s "$(dirname "$NVSHIM_CRIO")/pinns" /usr/bin/pinns
  # With no config.toml, our runtime prefers runc.
  rm "$CONFIG"
  mkdir -p /etc/crio/crio.conf.d
  # No handler is named. The rest lets CRI-O run without systemd, iptables and CAP_SYS_RESOURCE.
  cat >/etc/crio/crio.conf <<END
[crio.runtime]
cgroup_manager = "cgroupfs"
conmon_cgroup = "pod"
disable_hostport_mapping = true
default_capabilities = ["CHOWN", "MKNOD"]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[crio.image]
pause_image = "$IMAGE"
END
  build_image
  podman load --quiet --input /run/image.tar
}

teardown() { [[ ${BATS_TEST_COMPLETED:-} ]] || tail -n 20 /run/crio.log; }

start_crio() {
  crio >>/run/crio.log 2>&1 3>&- &
  CRIO_PID=$!
  eventually cri Version ''
}
restart_crio() {
  kill "$CRIO_PID"
  wait "$CRIO_PID" || true
  start_crio
}
register() { nvidia-ctk runtime configure --runtime crio "$@"; }
# CRI-O has the low-level runtime enter the container, which works only if that one has its state.
are_alive() { for container; do equals "$(in_pod "$container" 'echo alive')" alive || return; done; }
gets_gpu_1() { run pod_runs "$1" gpu-access "$(cri_env NVIDIA_VISIBLE_DEVICES=1)" && prints "$ONLY_GPU_1"; }

# on: crun/v1

@test "configure, restart, remove and restart lose no pod that does not use our handler" {
  start_crio
  before=$(HANDLER='' start_pod before)
  named=$(HANDLER=crun start_pod named)
  original=$(find /etc/crio | sort)
  # runc would not find crun's containers.
  run register --set-as-default
  fails_with "crio's default handler runs /usr/bin/crun"
  bash -ec "$(cut -d'`' -f2 <<<"$output")"

  for source in file command; do
    register --set-as-default --config-source $source
    restart_crio
    are_alive "$before" "$named"
    HANDLER='' gets_gpu_1 "gpu-$source"
    during=$(HANDLER='' start_pod "during-$source")
    run -0 register --set-as-default --config-source $source
    has "$output" "nothing to change"

    run -0 register --remove
    has "$output" '`crictl pods`'
    restart_crio
    are_alive "$before" "$named" "$during"
    equals "$(find /etc/crio | sort)" "$original"
  done
}

@test "a GPU pod runs through our handler, which has the built-in one's settings" {
  # Nothing but the handler then differs from CRI-O's built-in values.
  sed -i /conmon_cgroup/d /etc/crio/crio.conf
  register
  has "$(cat /etc/crio/crio.conf.d/99-nvidia.toml)" io.kubernetes.cri-o.Devices
  start_crio
  for mode in jit-cdi legacy; do
    use_mode $mode
    gets_gpu_1 $mode
  done
  equals "$(nvidia-ctk ps --json | jq -r '.[] | .namespace + "/" + .pod' | xargs)" "default/jit-cdi default/legacy"
  HANDLER='' run pod_runs plain gpu-access "$(cri_env NVIDIA_VISIBLE_DEVICES=1)"
  prints "$NO_GPU"
}

@test "a GPU pod runs by the prestart hook alone, from hooks.d" {
  register --config-mode oci-hook --oci-hook-path /usr/share/containers/oci/hooks.d/oci-nvidia-hook.json
  start_crio
  HANDLER='' gets_gpu_1 hooked
  HANDLER='' run pod_runs plain gpu-access
  prints "$NO_GPU"
}

@test "the installer keeps the running pods, when it comes and when it goes" {
  start_crio
  before=$(HANDLER='' start_pod before)
  RUNTIME=crio RUNTIME_RESTART_MODE=none RUNTIME_CONFIG_SOURCE=file NVIDIA_DRIVER_ROOT=/ nvidia-toolkit >/run/installer.log 2>&1 3>&- &
  installer=$!
  eventually grep -q 'installed in' /run/installer.log
  is_ready() { RUNTIME=crio NVIDIA_DRIVER_ROOT=/ nvidia-toolkit --ready; }
  run is_ready
  fails_with "crio lacks the runtime nvidia"
  restart_crio
  is_ready
  are_alive "$before"
  named=$(start_pod named)
  kill $installer
  wait $installer
  restart_crio
  are_alive "$before" "$named"
}

# The kubelet puts the message of a failed CreateContainer in the pod's events.
@test "an error of the runtime or of a hook reaches CRI-O's caller as we wrote it" {
  register
  start_crio
  run start_pod refused "$(cri_env 'NVIDIA_VISIBLE_DEVICES=no such')"
  fails_with 'container create failed: nvidia-container-runtime: device error: "no such": unknown device'

  printf '#!/bin/sh\necho \x27nvidia-cdi-hook: cannot open "a b"\x27 >&2; exit 1\n' | install /dev/stdin /usr/bin/nvidia-cdi-hook
  run start_pod hooked "$(cri_env NVIDIA_VISIBLE_DEVICES=0)"
  fails_with 'nvidia-cdi-hook: cannot open "a b"'
  lacks "$output" level=error
}
