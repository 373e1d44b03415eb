# An image with the glibc and ldconfig of Enterprise Linux 8, on a host with Debian's layout.
# shellcheck source=../e2e/helpers.bash
source "$BATS_TEST_DIRNAME/../e2e/helpers.bash"

setup() {
  set_up_node
  with_env NVIDIA_VISIBLE_DEVICES=0
  cp config.json /run/original.json
  nvidia-ctk --quiet cdi generate --output /etc/cdi/nvidia.yaml

  local sysroot=$NVSHIM_BUILD/lanes/el8/x86_64-conda-linux-gnu/sysroot
  mkdir -p rootfs/{usr/lib64,etc/ld.so.conf.d}
  ln -s usr/lib64 rootfs/lib64
  cp -a "$sysroot"/lib64/{ld-*,libc[.-]*,libdl[.-]*} rootfs/usr/lib64
  cp "$sysroot/sbin/ldconfig" rootfs/bin
  cp "$sysroot/etc/ld.so.conf" rootfs/etc
  gcc --sysroot "$sysroot" -B "$sysroot/usr/lib64" -D_GNU_SOURCE -x c "$SIM/load_library.cpp" -ldl \
    -o rootfs/bin/load-library
  cp -a rootfs /run/image
}

# on: runc/v2 crun/v1

@test "the choice of libcuda outlasts the ldconfig that dnf runs" {
  for way in $EVERY_WAY; do
    for contents in nothing packages compat; do
      echo "$contents, by $way"
      rm -r rootfs
      cp -a /run/image rootfs
      chosen=libcuda.so.$DRIVER_VERSION
      [[ $contents == nothing ]] || cp "$SIM_BUILD/libraries/64/libcuda.so.1" rootfs/usr/lib64/libcuda.so.590.10.01
      [[ $contents == compat ]] && add_compat_libcuda rootfs 575.57.08 && chosen=libcuda.so.575.57.08
      asking
      by_way "$way" 'ldconfig --version | grep -q " 2.28$" && load-library libcuda.so.1 && ldconfig && load-library libcuda.so.1'
      equals "$status ${lines[0]##*/} ${lines[1]##*/}" "0 $chosen $chosen"
    done
  done
}
