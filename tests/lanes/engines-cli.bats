# LXC and Apptainer, which call nvidia-container-cli themselves.
# timeout: 400
# shellcheck source=engines-node.bash
source "$BATS_TEST_DIRNAME/engines-node.bash"

setup() { set_up_todays_node; }

# Usage: lxc_runs NAME GPU SCRIPT. LXC's hook refuses a container without a user namespace. The keys
# are those of lxc.container.conf(5).
lxc_runs() {
  mkdir -p "/run/containers/$1" "$LIBDIR/lxc/rootfs"
  cat >"/run/containers/$1/config" <<END
lxc.rootfs.path = dir:$BUNDLE/rootfs
lxc.idmap = u 0 100000 65536
lxc.idmap = g 0 100000 65536
lxc.net.0.type = empty
lxc.mount.auto = proc
lxc.apparmor.profile = unconfined
lxc.console.path = none
lxc.environment = NVIDIA_VISIBLE_DEVICES=$2
lxc.environment = NVIDIA_DRIVER_CAPABILITIES=compute,utility
lxc.environment = NVIDIA_REQUIRE_CUDA=cuda>=12
lxc.hook.mount = /opt/sid/usr/share/lxc/hooks/nvidia
END
  lxc-start --foreground --lxcpath /run/containers --name "$1" -- /bin/sh -c "$3"
}

set_up_lxc() {
  echo root:100000:65536 | tee -a /etc/subuid >>/etc/subgid
  chown -hR 100000:100000 rootfs
}

set_up_apptainer() {
  # A copy, since Apptainer looks for its files relative to the program's real place.
  cp /opt/sid/usr/bin/apptainer /usr/bin
  cp -a /opt/sid/etc/apptainer /etc
  cp -a "/opt/sid$LIBDIR/apptainer" "$LIBDIR"
  cp -a /opt/sid/var/lib/apptainer /var/lib
}

@test "LXC, by its own hook" {
  set_up_lxc
  run --separate-stderr lxc_runs one 1 "$PROBE"
  probe_found "$ONLY_NODE_1"
}

@test "two LXC containers on one root folder each keep their own GPU" {
  set_up_lxc
  # The first waits for a line from us, and looks again after the second has come and gone.
  mkfifo -m 666 rootfs/resume
  lxc_runs first 0 "$PROBE; touch /started; read -r _ </resume; $PROBE" >/run/first.out 3>&- &
  first=$!
  daemon_answers test -e rootfs/started

  run --separate-stderr lxc_runs second 1 "$PROBE"
  echo >rootfs/resume
  probe_found "$ONLY_NODE_1"

  wait "$first"
  run head -n 3 /run/first.out
  probe_found "$ONLY_NODE_0"
  run tail -n +4 /run/first.out
  probe_found "$ONLY_NODE_0"
}

@test "Apptainer, by --nvccli" {
  set_up_apptainer
  # Apptainer checks that it can write there before it calls us.
  mkdir -p rootfs/usr/bin
  make_rootless
  # Without --contain, the container has the host's whole /dev.
  run --separate-stderr as_user env NVIDIA_VISIBLE_DEVICES=1 apptainer exec --nv --nvccli --contain rootfs sh -c "$PROBE"
  probe_found "$ONLY_NODE_1"
}
