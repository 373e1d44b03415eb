# The newest Docker, Podman and containerd that have a package, in each way that they give a GPU.
# timeout: 400
# shellcheck source=engines-node.bash
source "$BATS_TEST_DIRNAME/engines-node.bash"

setup() {
  set_up_todays_node
  build_image
}

# on: runc/v2 crun/v2

@test "the low-level runtime, in every way" {
  generate_spec
  cp config.json /run/original.json
  for way in $EVERY_WAY; do
    echo "by $way"
    asking NVIDIA_VISIBLE_DEVICES=1
    by_way "$way" "$PROBE"
    probe_found "$ONLY_GPU_1"
  done
}

@test "Podman, by its own CDI, our runtime and hooks.d, alone and together" {
  generate_spec
  nvidia-ctk --quiet runtime configure --config-mode oci-hook --oci-hook-path /run/hooks.d/nvidia.json
  podman load --quiet --input /run/image.tar
  for engine in "--runtime $RUNTIME" "--runtime $RUNTIME --hooks-dir /run/hooks.d" \
    '--runtime /usr/bin/nvidia-container-runtime' '--runtime /usr/bin/nvidia-container-runtime --hooks-dir /run/hooks.d'; do
    read -ra flags <<<"$engine"
    by_variable=--env=NVIDIA_VISIBLE_DEVICES=1
    [[ $engine != "--runtime $RUNTIME" ]] || by_variable=--gpus=1
    for request in --device=nvidia.com/gpu=1 "$by_variable"; do
      echo "with $engine $request"
      run --separate-stderr podman "${flags[@]}" run --rm --cap-add MKNOD "$request" "$IMAGE" sh -c "$PROBE"
      probe_found "$ONLY_GPU_1"
    done
  done
}

@test "rootless Podman, by its own CDI, our runtime and hooks.d" {
  generate_spec
  nvidia-ctk --quiet runtime configure --config-mode oci-hook --oci-hook-path /run/hooks.d/nvidia.json
  make_rootless
  rootless_podman load --quiet --input /run/image.tar
  for request in "--runtime $RUNTIME --device nvidia.com/gpu=1" \
    '--runtime /usr/bin/nvidia-container-runtime --env NVIDIA_VISIBLE_DEVICES=1' \
    "--runtime $RUNTIME --hooks-dir /run/hooks.d --env NVIDIA_VISIBLE_DEVICES=1"; do
    echo "with $request"
    read -ra flags <<<"$request"
    run --separate-stderr rootless_podman run --rm "${flags[@]}" "$IMAGE" sh -c "$PROBE"
    probe_found "$ONLY_NODE_1"
  done
}

# Podman sets XDG_CONFIG_HOME for `create` alone, though the user has no config there.
@test "under rootless Podman, our runtime obeys the system's config" {
  configure 'nvidia-container-runtime.mode = "cdi"'
  make_rootless
  run ! rootless_podman --runtime /usr/bin/nvidia-container-runtime run --rm --env NVIDIA_VISIBLE_DEVICES=1 \
    --rootfs "$BUNDLE/rootfs" true
  has "$output" "unresolvable CDI devices nvidia.com/gpu=1"
}

@test "ctr, by our runtime, --gpus and its own CDI" {
  generate_spec
  start_containerd
  for request in '--runc-binary /usr/bin/nvidia-container-runtime --env NVIDIA_VISIBLE_DEVICES=1' \
    "--runc-binary $RUNTIME --gpus 1" "--runc-binary $RUNTIME --device nvidia.com/gpu=1" \
    '--runc-binary /usr/bin/nvidia-container-runtime --gpus 1' \
    '--runc-binary /usr/bin/nvidia-container-runtime --device nvidia.com/gpu=1'; do
    echo "with $request"
    read -ra flags <<<"$request"
    run --separate-stderr ctr_runs "$PROBE" "${flags[@]}"
    probe_found "$ONLY_GPU_1"
  done
}

# crun refuses Docker's spec on a cgroup v2 without the io controller, as the sandbox's may be.
# on: runc/v2 crun/v1

@test "Docker, by --gpus, our runtime and its own CDI, alone and together" {
  generate_spec
  nvidia-ctk --quiet runtime configure --runtime docker
  start_docker
  for request in '--gpus device=1' '--device nvidia.com/gpu=1' '--runtime nvidia --env NVIDIA_VISIBLE_DEVICES=1' \
    '--runtime nvidia --gpus device=1' '--runtime nvidia --device nvidia.com/gpu=1 --env NVIDIA_VISIBLE_DEVICES=all' \
    '--gpus device=1 --device nvidia.com/gpu=1'; do
    echo "with $request"
    read -ra flags <<<"$request"
    run --separate-stderr docker_run "${flags[@]}" "$IMAGE" sh -c "$PROBE"
    probe_found "$ONLY_GPU_1"
  done
}

# on: runc/v2

# The forms are those of the Compose specification's `gpus`, `deploy`, `devices` and `runtime`.
@test "Compose, in each form of a request" {
  generate_spec
  nvidia-ctk --quiet runtime configure --runtime docker
  start_docker
  for request in 'gpus: [{device_ids: ["1"]}]' 'devices: [nvidia.com/gpu=1]' \
    'deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}}}' \
    'runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=1]'; do
    echo "services: {job: {image: '$IMAGE', network_mode: none, security_opt: [apparmor=unconfined], $request}}" |
      tee /run/compose.yaml
    run --separate-stderr env -u DOCKER_CONTEXT DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=/run/docker-client \
      /opt/conda/bin/docker-compose --file /run/compose.yaml run --rm -T --pull never job sh -c "$PROBE"
    probe_found "$ONLY_GPU_1"
  done
}

@test "rootless Docker, by --gpus, our runtime and its own CDI" {
  make_rootless
  # RootlessKit turns /etc/cdi into a link, which Docker's own search for specs does not follow.
  generate_spec /var/lib/cdi
  start_rootless_docker --add-runtime nvidia=/usr/bin/nvidia-container-runtime --cdi-spec-dir /var/lib/cdi
  for request in '--gpus device=1' '--runtime nvidia --env NVIDIA_VISIBLE_DEVICES=1' '--device nvidia.com/gpu=1'; do
    echo "with $request"
    read -ra flags <<<"$request"
    run --separate-stderr rootless_docker_run "${flags[@]}" "$IMAGE" sh -c "$PROBE"
    probe_found "$ONLY_NODE_1"
  done
}
