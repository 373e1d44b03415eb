# Debian's kernel under QEMU, with SELinux enforcing and systemd as process 1. The guest runs the
# sandbox's own /usr and /etc, and gets copies of its simulated driver and its bundle.
# Emulation is slow, so a test prepares everything out here and sends in only what needs that kernel.

VM=/run/vm
VM_FILES=$(dirname "${BASH_SOURCE[0]}")

# Debian's newest crun needs that suite's glibc, and starts itself again through /proc/self/exe.
install_new_crun() {
  local fetched=$NVSHIM_BUILD/lanes/vm-crun libraries=/usr/local/lib/crun
  cp -a "$fetched/usr/lib/$TRIPLET" $libraries
  cp --remove-destination "$fetched/usr/bin/crun" /usr/bin/crun
  patchelf --set-interpreter $libraries/ld-linux-x86-64.so.2 --force-rpath --set-rpath $libraries /usr/bin/crun
}

write_guest_units() {
  local units=/etc/systemd/system
  rm -rf $units /lib/systemd/system{,-generators} /etc/selinux
  mkdir $units
  printf '[Unit]\nRequires=agent.service\n' >$units/default.target
  printf '[Unit]\nDefaultDependencies=no\n[Socket]\nListenStream=/run/dbus/system_bus_socket\n' >$units/dbus.socket
  printf '%s\n' '[Unit]' DefaultDependencies=no Requires=dbus.socket '[Service]' Type=notify \
    'ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile' >$units/dbus.service
  printf '%s\n' '[Unit]' DefaultDependencies=no Requires=dbus.service After=dbus.service '[Service]' \
    ExecStart=/usr/local/bin/vm-agent StandardOutput=null >$units/agent.service
  install "$VM_FILES/agent" /usr/local/bin/vm-agent
}

pack_initrd() {
  install -D /bin/busybox $VM/initrd/bin/busybox
  install "$VM_FILES/init" $VM/initrd
  secilc --output $VM/initrd/policy --filecontext /dev/null "$VM_FILES/policy.cil"
  (cd $VM/initrd && find . | busybox cpio -o -H newc >$VM/initrd.cpio 2>/dev/null)
}

# With -icount the guest's clock counts instructions, so that a busy machine trips none of its deadlines.
start_qemu() {
  mount --mkdir --bind /usr $VM/share/usr
  mount --mkdir --bind /etc $VM/share/etc
  /usr/lib/qemu/virtiofsd --socket-path=$VM/share.socket --rlimit-nofile=0 \
    -o source=$VM/share,cache=always,sandbox=chroot,log_level=err,modcaps=-sys_resource >>$VM/console 2>&1 3>&- &
  disown
  eventually test -S $VM/share.socket
  mkfifo $VM/agent.{in,out}
  exec {TO_AGENT}<>$VM/agent.in {FROM_AGENT}<>$VM/agent.out
  {
    qemu-system-x86_64 -accel tcg -icount shift=2 -m 1G -nodefaults -display none -no-reboot -nic none \
      -object memory-backend-memfd,id=memory,size=1G,share=on -numa node,memdev=memory \
      -chardev socket,id=share,path=$VM/share.socket -device vhost-user-fs-pci,chardev=share,tag=share \
      -pidfile $VM/qemu.pid -serial stdio -serial pipe:$VM/agent \
      -kernel "$NVSHIM_BUILD"/lanes/vm-kernel/boot/vmlinuz-* -initrd $VM/initrd.cpio \
      -append 'console=ttyS0 quiet panic=-1 lsm=selinux enforcing=1 mitigations=off no_timer_check cryptomgr.notests systemd.log_target=kmsg' || true
    echo "the guest has stopped" >&"$FROM_AGENT"
  } </dev/null >>$VM/console 2>&1 3>&- &
  disown
}

# The guest caches /usr and /etc, so finish changing them first.
boot_vm() {
  local answer
  write_guest_units
  pack_initrd
  start_qemu
  tar -C / -cf $VM/share/node.tar --exclude run/sim/proc proc/driver/nvidia{,-caps} run/sim "${BUNDLE#/}" \
    --absolute-names /dev/nvidia*
  read -r answer <&"$FROM_AGENT"
  equals "$answer" ready
  # Fedora's policy gives NVIDIA's nodes the type xserver_misc_device_t.
  vm_job "
    mount --mkdir -t proc proc /run/sim/proc
    mount -t tmpfs -o mode=755 tmpfs /proc/driver
    mount -t tmpfs -o mode=755 tmpfs $CONFIG.d
    tar -C / --absolute-names -xf /share/node.tar
    mount --bind /run/sim/devices /proc/devices
    chcon -R system_u:object_r:container_file_t:s0 $BUNDLE/rootfs
    chcon system_u:object_r:xserver_misc_device_t:s0 /dev/nvidia*"
  equals "$(in_vm cat /sys/fs/selinux/enforce)" 1
}

# bats waits for QEMU. It shows the console only for a test that has failed.
stop_vm() {
  [[ ! -s $VM/qemu.pid ]] || kill "$(<$VM/qemu.pid)"
  [[ ! -e $VM/console ]] || tail -n 30 $VM/console
}

# Runs a bash script in the guest.
vm_job() {
  local job status
  job=$(mktemp $VM/share/job-XXXXXX)
  echo "$1" >"$job"
  echo "${job##*/}" >&"$TO_AGENT"
  read -r status <&"$FROM_AGENT"
  [[ $status == [0-9]* ]] || { echo "$status" >&2 && return 1; }
  cat "$job.output"
  cat "$job.errors" >&2
  return "$status"
}

# Runs a command in the guest's bundle.
in_vm() { vm_job "cd $BUNDLE; ${*@Q}"; }

# Gives the guest the spec and the drop-ins as they are now.
send_settings() {
  local file script=
  for file in "$BUNDLE/config.json" "$CONFIG.d"/*; do
    [[ ! -e $file ]] || script+=$(printf 'echo %q >%q;' "$(<"$file")" "$file")
  done
  vm_job "$script"
}
