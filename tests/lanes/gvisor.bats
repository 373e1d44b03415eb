# Our runtime in front of a real runsc, which is Debian 13's: release 20240729.
# shellcheck source=../e2e/helpers.bash
source "$BATS_TEST_DIRNAME/../e2e/helpers.bash"

# Prints the libcuda that a program loads, and the GPUs' nodes.
PROBE='load-library libcuda.so.1; echo $(ls /dev | grep "^nvidia[0-9]")'

setup() {
  set_up_node
  add_loader rootfs debian
  # runsc would ask the simulated driver for its version, and knows only some.
  printf '#!/bin/sh\nexec %s --network=none --ignore-cgroups --nvproxy --nvproxy-driver-version=550.54.15 "$@"\n' \
    "$NVSHIM_BUILD/lanes/gvisor/usr/bin/runsc" >/usr/local/bin/runsc
  chmod +x /usr/local/bin/runsc
  configure 'nvidia-container-runtime.runtimes = ["runsc"]' 'nvshim.audit-log = "/run/audit.log"'
  cp config.json /run/original.json
}

@test "in legacy mode a container gets its grant, and not what its image asks for" {
  use_mode legacy
  configure 'accept-nvidia-visible-devices-as-volume-mounts = true' \
    'accept-nvidia-visible-devices-envvar-when-unprivileged = false'
  asking NVIDIA_VISIBLE_DEVICES=all
  with_marker 1
  for _ in fresh reused; do
    in_container "$PROBE"
    prints "$LIBDIR/libcuda.so.$DRIVER_VERSION"$'\n'nvidia0
  done
  equals "$(jq -r '.gpus[]' /run/audit.log | xargs)" "$(gpu_uuid 1) $(gpu_uuid 1)"

  # With this flag runsc acts on the variable even without a hook.
  sed -i 's/--nvproxy /--nvproxy --nvproxy-docker /' /usr/local/bin/runsc
  asking NVIDIA_VISIBLE_DEVICES=all
  in_container 'ls /dev | grep "^nvidia[0-9]"; echo $NVIDIA_VISIBLE_DEVICES'
  prints void
}

@test "in legacy mode the granted capabilities count, and not runsc's own flags" {
  use_mode legacy
  asking NVIDIA_VISIBLE_DEVICES=0 NVIDIA_DRIVER_CAPABILITIES=all
  in_container 'load-library libnvcuvid.so.1'
  prints "$LIBDIR/libnvcuvid.so.$DRIVER_VERSION"
  lacks "$stderr" "or the mode legacy"
}

@test "runsc finds our nvidia-container-cli outside PATH, and that finds the driver's root" {
  sim_remove_driver_files
  sim_driver_image
  configure 'nvidia-container-cli.root = "/usr/local/nvidia"'
  use_mode legacy
  mkdir /opt/toolkit
  mv /usr/bin/{nvidia-container-*,nvidia-cdi-hook,nvshim-*} /opt/toolkit
  asking NVIDIA_VISIBLE_DEVICES=0
  with_command "$PROBE"
  run --separate-stderr /opt/toolkit/nvidia-container-runtime run --bundle "$BUNDLE" test
  has "$output" "$LIBDIR/libcuda.so.5"
  equals "${lines[1]}" nvidia2
}

@test "in the CDI modes the loader finds the driver although runsc skips the hooks" {
  nvidia-ctk --quiet cdi generate --output /etc/cdi/nvidia.yaml
  for mode in jit-cdi cdi; do
    use_mode $mode
    asking NVIDIA_VISIBLE_DEVICES=1 LD_LIBRARY_PATH=/opt/mine
    for _ in fresh reused; do
      in_container "$PROBE; load-library libcuda.so; echo \$LD_LIBRARY_PATH"
      equals "${lines[*]}" "/usr/lib/nvshim-driver/libcuda.so.1 nvidia0 /usr/lib/nvshim-driver/libcuda.so /opt/mine:/usr/lib/nvshim-driver"
      has "$stderr" "runsc 20240729 may skip createContainer hooks"
    done
  done
}

# No package has such a release. What it does is read from runsc/specutils/nvidia.go and
# runsc/cmd/sandboxsetup/gofer_mount.go at gVisor's commit 3c5eee17d.
@test "a release that runs hooks gets them by name, and no entry that a final void overrides" {
  printf '#!/bin/sh\necho runsc version release-20260520.0\n' >/usr/local/bin/runsc
  asking NVIDIA_VISIBLE_DEVICES=all NVIDIA_VISIBLE_DEVICES=1
  run --separate-stderr nvidia-container-runtime create --bundle "$BUNDLE" test
  equals "$stderr" ""
  spec_says 'any(.hooks.createContainer[]; .args[1] == "disable-device-node-modification")'

  # An engine's own injection appends void in this way.
  spec '.process.env = ["NVIDIA_VISIBLE_DEVICES=all"] + .process.env'
  nvidia-container-runtime create --bundle "$BUNDLE" test
  spec_says '[.process.env[] | select(test("^(NVIDIA_VISIBLE_DEVICES|LD_LIBRARY_PATH)="))] == ["NVIDIA_VISIBLE_DEVICES=void"]'

  asking NVIDIA_VISIBLE_DEVICES=all NVIDIA_VISIBLE_DEVICES=void
  nvidia-container-runtime create --bundle "$BUNDLE" test
  spec_says '[.process.env[] | select(startswith("NVIDIA_VISIBLE_DEVICES="))] == ["NVIDIA_VISIBLE_DEVICES=void"]'
}
