# WSL2 and Jetson boards, each in place of the host of host.bash. Source that file first.
# No driver answers their nodes, so node-access tells only what the cgroup allows.

# The stores' names are those in the log of NVIDIA/nvidia-container-toolkit#452.
WSL_DRIVERS=/usr/lib/wsl/drivers
WSL_STORE=$WSL_DRIVERS/nvlti.inf_amd64_9a2c79b60d6607c6
WSL_INTEL_STORE=$WSL_DRIVERS/iigd_dch.inf_amd64_73655f941b1dd71f
BOARD_LIBDIR=$LIBDIR/nvidia
BOARD_CSV=/etc/nvidia-container-runtime/host-files-for-container.d
ORIN_UUID=eeeeeeee-0000-5000-8000-000000000000
THOR_UUID=GPU-eeeeeeee-0000-5000-8000-000000000001
DISCRETE_UUID=GPU-ffffffff-0000-4000-8000-000000000002

sim_remove_host() {
  find /usr/lib -name 'lib*nv*' -lname "*$DRIVER_VERSION" -delete -o -name libcuda.so.1 -delete
  sim_remove_driver_files
  rm -rf /dev/nvidia* /proc/driver/* /usr/bin/nvidia-smi
  sim_edit_devices /nvidia/d
}

# Usage: sim_library SONAME FILE
sim_library() { install -D -m 644 "$SIM_BUILD/libraries/64/$1" "$2"; }

# Prints a script that lists the GPUs of /run/sim/gpus, if the container has the node $1.
sim_platform_smi() {
  printf '#!/bin/sh\n[ -c %s ] || { echo "No devices found."; exit 6; }\n' "$1"
  awk '{ uuid = $3; $1 = $2 = $3 = $4 = $5 = ""; sub(/^ */, "")
         print "echo \"GPU " NR - 1 ": " $0 " (UUID: " uuid ")\"" }' /run/sim/gpus
}

# A laptop with Intel's adapter ahead of NVIDIA's. The node's minor is handed out at boot, and is
# here one that no machine's misc driver has.
sim_wsl() {
  sim_remove_host
  echo "- 0000:01:00.0 $(gpu_uuid 2) 5 8.6 NVIDIA GeForce RTX 3090" >/run/sim/gpus
  mknod -m 666 /dev/dxg c 10 70
  install -D -m 644 /dev/null "$WSL_INTEL_STORE/libigdgmm.so.12"
  install -D -t /usr/lib/wsl/lib "$SIM_BUILD"/{libdxcore.so,libnvidia-ml.so.1}
  sim_wsl_driver "$WSL_STORE" 560.94
}

# Usage: sim_wsl_driver STORE VERSION. As Windows does, it leaves the old store where it is. The
# Linux files are among those that pkg/nvcdi/driver-wsl.go of nvidia-container-toolkit v1.20.0 names.
sim_wsl_driver() {
  sim_library libcuda.so.1 "$1/libcuda.so.1.1"
  sim_library libnvidia-ptxjitcompiler.so.1 "$1/libnvidia-ptxjitcompiler.so.1"
  cp "$SIM_BUILD/libnvidia-ml.so.1" "$1"
  touch "$1"/{nvcubins.bin,nvml.dll,nvlddmkm.sys,nvidia-smi.exe}
  sim_platform_smi /dev/dxg | install /dev/stdin "$1/nvidia-smi"
  printf '3100 %s\n' "$WSL_INTEL_STORE" "$1" >/run/sim/adapters
  echo "$2" >/run/sim/version
}

# The lines are a part of the CSV files in testdata/lookup/rootfs-orin and rootfs-thor-dgpu of
# nvidia-container-toolkit v1.20.0, with this machine's triplet. Some name what the board lacks.
sim_board_files() {
  mkdir -p "$BOARD_CSV" /dev/dri/by-path /etc/vulkan/icd.d
  printf '%s\n' 'dev, /dev/dri/card*' 'dev, /dev/dri/renderD*' 'dir, /dev/dri/by-path' \
    'dev, /dev/'{fb0,nvhost-gpu,nvgpu/igpu0/ctrl,nvidia-modeset,nvidia0,nvidiactl,nvmap} >"$BOARD_CSV/devices.csv"
  printf '%s\n' "lib, $BOARD_LIBDIR/"{libcuda.so.1.1,libnvidia-ml.so.1,libnvos.so,libnvcuvid.so.1,nvidia_icd.json} \
    "sym, "{/etc/vulkan/icd.d/nvidia_icd.json,"$LIBDIR"/{libcuda.so,tegra},"$BOARD_LIBDIR"/libcuda.so{,.1}} \
    'lib, /usr/sbin/nvidia-smi' >"$BOARD_CSV/drivers.csv"

  sim_library libcuda.so.1 "$BOARD_LIBDIR/libcuda.so.1.1"
  sim_library libnvcuvid.so.1 "$BOARD_LIBDIR/libnvcuvid.so.1"
  cp "$SIM_BUILD/libnvidia-ml.so.1" "$BOARD_LIBDIR"
  touch "$BOARD_LIBDIR"/{nvidia_icd.json,unlisted}
  ln -s libcuda.so.1.1 "$BOARD_LIBDIR/libcuda.so.1"
  ln -s libcuda.so.1 "$BOARD_LIBDIR/libcuda.so"
  ln -s libnvcuvid.so.1 "$BOARD_LIBDIR/libnvcuvid.so"
  ln -s nvidia/libcuda.so "$LIBDIR/libcuda.so"
  ln -s nvidia "$LIBDIR/tegra"
  ln -sf "$BOARD_LIBDIR/nvidia_icd.json" /etc/vulkan/icd.d/nvidia_icd.json
  sim_platform_smi /dev/nvmap | install /dev/stdin /usr/sbin/nvidia-smi
  sim_board_node nvmap 10 71
  sim_board_node dri/card0 226 0
  mknod -m 666 /dev/nvidiactl c 195 255
  mknod -m 666 /dev/nvidia0 c 195 0
}

# Usage: sim_board_node NAME MAJOR MINOR. As on a board, only the group video may open it.
sim_board_node() {
  mkdir -p "$(dirname "/dev/$1")"
  mknod -m 660 "/dev/$1" c "$2" "$3"
  chgrp 44 "/dev/$1"
}

# Orin's GPU belongs to the nvgpu module. Its procfs has only the display driver's version, as in
# nix-community/nixGL#139. NVML's answers are those that pkg/nvcdi/lib-csv.go expects.
sim_orin() {
  sim_remove_host
  mkdir "$PROC"
  sim_loaded_version 540.4.0
  echo "- - $ORIN_UUID 14 8.7 Orin (nvgpu)" >/run/sim/gpus
  echo '# R36 (release), REVISION: 4.0' >/etc/nv_tegra_release
  sim_board_files
  sim_board_node nvhost-gpu 487 1
  sim_board_node nvgpu/igpu0/ctrl 487 2
}

# A Thor with a card in its slot, whose procfs names neither the module's version nor Thor. The
# release line is the start of that in rbonghi/jetson_stats#711.
sim_thor() {
  sim_remove_host
  mkdir "$PROC"
  sim_loaded_version TempVersion
  sim_thor_gpus 1
  echo '# R38 (release), REVISION: 2.0' >/etc/nv_tegra_release
  sim_board_files
  echo 'dev, /dev/nvidia1' >>"$BOARD_CSV/devices.csv"
  mknod -m 666 /dev/nvidia1 c 195 1
  mknod -m 666 /dev/nvidia2 c 195 2
  mknod -m 666 /dev/nvidia-uvm c "$UVM_MAJOR" 0
  sim_edit_devices "1a $UVM_MAJOR nvidia-uvm"
  mount -t tmpfs tmpfs /sys/bus
  mkdir -p /sys/bus/pci/devices/0000:02:00.0/drm/card1
  sim_board_node dri/card1 226 1
  ln -s ../card1 /dev/dri/by-path/pci-0000:02:00.0-card
}

# Gives the discrete GPU the minor $1.
sim_thor_gpus() {
  printf '%s\n' "0 0000:01:00.0 $THOR_UUID 14 11.0 NVIDIA Thor" \
    "$1 0000:02:00.0 $DISCRETE_UUID 13 12.0 NVIDIA RTX PRO 6000" | sim_set_gpus
  sed -i 's/NVIDIA Thor/Unknown/' "$PROC/gpus/0000:01:00.0/information"
}
