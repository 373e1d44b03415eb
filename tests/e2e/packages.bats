# The .deb, the .rpm and the tarball.
source "$BATS_TEST_DIRNAME/helpers.bash"
# shellcheck source=../sim/systemd.bash
source "$SIM/systemd.bash"

SOURCE=$BATS_TEST_DIRNAME/../..
STAGE=$NVSHIM_BUILD/stage
SPEC=/var/run/cdi/nvidia.yaml
REFRESH_SETTINGS=/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env
OWN_SETTINGS=$'# The operator wrote this.\n[nvidia-container-runtime]\nruntimes = ["runc"]'

setup() {
  sim_host
  busybox_bundle "$BUNDLE"
  with_env NVIDIA_VISIBLE_DEVICES=0
  cd /run || return
}

package() { "$SOURCE/packaging/assemble" "$1" "$STAGE/bin" /run/packages; }
write() { install -D -m 644 /dev/stdin "$1" <<<"$2"; }
# Some machines tell dpkg to leave out manuals. Their triggers are slow, and none is ours.
dpkg() { command dpkg --path-include '*' --no-triggers --force-unsafe-io "$@"; }
rpm() { command rpm --dbpath /run/rpm "$@"; }

gets_gpu_0() {
  in_container gpu-access
  prints "$ONLY_GPU_0"
}

# What the sandbox has added under our names.
litter() {
  find /run/layers/*/upper /run/cdi \( -name '*nvshim*' -o -name 'nvidia-c[dt][ik]*' \
    -o -name 'nvidia-container*' -o -name nvidia.yaml \) ! -type c 2>/dev/null || true
}

# A stand-in for an NVIDIA release that owns config.toml, and a package that depends on it.
install_nvidia_debs() {
  local name fields=$'Version: 1.13.5-1\nArchitecture: all\nMaintainer: none\nDescription: none'
  write base/DEBIAN/control $'Package: nvidia-container-toolkit-base\n'"$fields"
  write base/DEBIAN/conffiles "$CONFIG"
  write "base$CONFIG" '# As shipped.'
  write base/usr/bin/nvidia-ctk theirs
  write base/lib/systemd/system/nvidia-cdi-refresh.service theirs
  write user/DEBIAN/control $'Package: user\nDepends: nvidia-container-toolkit-base (>= 1.13)\n'"$fields"
  for name in base user; do dpkg-deb --build "$name"; done
  dpkg --install base.deb user.deb
}

install_nvidia_rpm() {
  cat >theirs.spec <<END
Name: nvidia-container-toolkit
Version: 1.13.5
Release: 1
Summary: none
License: none
%description
%install
install -D /dev/null %{buildroot}/usr/bin/nvidia-ctk
install -D -m 644 /dev/null %{buildroot}$CONFIG
%postun
rm -f /usr/bin/nvidia-container-toolkit
%files
/usr/bin/nvidia-ctk
%config $CONFIG
END
  rpmbuild --quiet -bb --define '_topdir /run/theirs' --dbpath /run/rpm theirs.spec
  rpm --install --nodeps /run/theirs/RPMS/*/*.rpm
}

# Boots systemd with an engine that notes whether it found a spec.
boot_node() {
  local target
  boot_systemd
  for target in sysinit basic multi-user; do write "/etc/systemd/system/$target.target" '[Unit]'; done
  write /etc/systemd/system/containerd.service "[Service]
Type=oneshot
ExecStart=/bin/sh -c 'ls $SPEC >/run/engine-saw; true'"
}
start_node() {
  on_node systemctl daemon-reload
  on_node systemctl start multi-user.target containerd.service
}

# bats test_tags=quick
@test "the deb installs, runs a container, and purges without a trace" {
  dpkg --install "$(package deb)"
  equals "$(<"$CONFIG")" "$(nvidia-ctk config default)"
  equals "$(dpkg --verify nvshim)" ""
  nvidia-ctk cdi generate --output "$SPEC"
  gets_gpu_0
  dpkg --purge nvshim
  equals "$(litter)" ""
}

@test "removing the deb or the rpm warns of each file that still names our programs, with a command that works" {
  deb=$(package deb) hook=/etc/containers/oci/hooks.d/nvidia.json
  register_everywhere() {
    for engine in containerd crio docker; do nvidia-ctk runtime configure --runtime $engine; done
    nvidia-ctk runtime configure --config-mode oci-hook --oci-hook-path $hook
  }
  rpm --install --nodeps "$(package rpm)"
  register_everywhere
  run -0 rpm --erase nvshim
  equals "$(grep -c 'still names a program' <<<"$output")" 4

  dpkg --install "$deb"
  run -0 dpkg --install "$deb"
  lacks "$output" "still names"
  run -0 dpkg --remove nvshim
  has "$output" "/etc/containerd/conf.d/99-nvidia.toml still names a program"
  dpkg --install "$deb"
  cut -d'`' -f2 -s <<<"$output" | bash -e
  nvidia-ctk runtime configure --runtime docker --runtime-path /usr/local/nvidia/toolkit/nvidia-container-runtime
  write /etc/crio/crio.conf '# runtime_path = "/usr/bin/nvidia-container-runtime"'
  run -0 dpkg --remove nvshim
  lacks "$output" "still names"
}

@test "the deb keeps a config.toml that was there before, or was changed since" {
  deb=$(package deb)
  write "$CONFIG" "$OWN_SETTINGS"
  dpkg --install "$deb"
  dpkg --purge nvshim
  equals "$(<"$CONFIG")" "$OWN_SETTINGS"

  rm "$CONFIG"
  dpkg --install "$deb"
  write "$CONFIG" "$OWN_SETTINGS"
  dpkg --install "$deb"
  dpkg --purge nvshim
  equals "$(<"$CONFIG")" "$OWN_SETTINGS"
}

@test "the deb takes the place of NVIDIA's, and gives it back" {
  install_nvidia_debs
  write "$CONFIG" "$OWN_SETTINGS"
  # What their script does on removal.
  DPKG_MAINTSCRIPT_PACKAGE=theirs deb-systemd-helper mask nvidia-cdi-refresh.service
  run -0 dpkg --install "$(package deb)"
  has "$output" "there is a copy in $CONFIG.nvshim-saved"
  equals "$(cat "$CONFIG" "$CONFIG.nvshim-saved")" "$OWN_SETTINGS"$'\n'"$OWN_SETTINGS"
  equals "$(dpkg-query -Wf '${db:Status-Status} ' nvidia-container-toolkit-base user)" "config-files installed "
  [[ ! -L /etc/systemd/system/nvidia-cdi-refresh.service ]]
  equals "$(dpkg --verify nvshim)" ""
  gets_gpu_0

  dpkg --remove --force-depends nvshim
  dpkg --install base.deb
  dpkg --purge nvshim
  equals "$(cat /usr/bin/nvidia-ctk "$CONFIG")" "theirs"$'\n'"$OWN_SETTINGS"
}

@test "lintian finds no error or warning in the deb" {
  lintian --allow-root --fail-on error,warning "$(package deb)"
}

@test "the rpm takes the place of NVIDIA's, keeps its settings, and erases cleanly" {
  ours=$(package rpm)
  has "$(rpm -qp --provides "$ours")" "nvidia-container-toolkit-base = 1.20.0"
  has "$(rpm -qp --obsoletes "$ours")" libnvidia-container-tools
  equals "$(rpm -qp --requires "$ours" | grep -v '^rpmlib' | sort -u | xargs)" "/bin/sh coreutils glibc >= 2.28"
  equals "$(rpm -qp --qf '[%{FILEUSERNAME}:%{FILEGROUPNAME}\n]' "$ours" | sort -u)" root:root
  files=$(rpm -qpl "$ours")
  for file in "$STAGE"/bin/*; do
    case ${file##*/} in
      nvidia-ctk-installer | nvidia-toolkit) lacks "$files" "/${file##*/}" ;;
      *) has "$files" "/usr/share/man/man1/${file##*/}.1.gz" ;;
    esac
  done
  has "$files" /usr/lib/systemd/system/multi-user.target.wants/nvidia-cdi-refresh.service
  lacks "$files" /usr/include

  install_nvidia_rpm
  write "$CONFIG" "$OWN_SETTINGS"
  rpm --upgrade --nodeps "$ours"
  equals "$(rpm -qa --qf '%{NAME} ')" "nvshim "
  rpm --verify --nodeps nvshim
  gets_gpu_0
  rpm --erase nvshim
  equals "$(<"$CONFIG")" "$OWN_SETTINGS"
  rm -r "${CONFIG%/*}"
  equals "$(litter)" ""
}

@test "the tarball runs from any folder, with manuals and completion for every command" {
  mkdir '/opt/any folder'
  cd '/opt/any folder'
  tar -xf "$(package tarball)" --strip-components 1
  PATH=$PWD/bin:$PATH
  gets_gpu_0

  manual=$(MANWIDTH=200 man --warnings -l share/man/man1/nvidia-ctk.1.gz 2>/run/warnings)
  equals "$(</run/warnings)" ""
  has "$manual" "nvidia-ctk cdi transform root [OPTION...]"
  has "$manual" "Variable: NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"

  # shellcheck source=/dev/null
  source share/bash-completion/completions/nvidia-ctk
  offers() {
    COMP_WORDS=(nvidia-ctk "$@") COMP_CWORD=$#
    _nvidia_ctk
    echo "${COMPREPLY[*]}"
  }
  equals "$(offers sys)" system
  equals "$(offers --config cdi cdi transform '')" root
  equals "$(offers cdi generate --outp)" --output
  equals "$(offers cdi generate --format '')" "yaml json"
  equals "$(offers cdi generate --format = j)" json
  equals "$(offers cdi generate --output '')" ""
}

@test "the units write the spec on installation, before the engine starts, and after a change" {
  boot_node
  on_node dpkg --no-triggers --path-include '*' --install "$(package deb)"
  has "$(nvidia-ctk cdi list)" nvidia.com/gpu=3
  rm "$SPEC"
  start_node
  equals "$(</run/engine-saw)" "$SPEC"
  run on_node systemd-analyze verify nvidia-cdi-refresh.{service,path}
  prints ""

  write "$REFRESH_SETTINGS" NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=/etc/cdi/other.yaml
  touch /usr/bin/nvidia-ctk
  eventually test -s /etc/cdi/other.yaml

  on_node dpkg --no-triggers --purge nvshim
  equals "$(on_node systemctl list-units --all --no-legend 'nvidia-*')" ""
}

@test "the engine starts though the refresh fails or hangs" {
  tar -xf "$(package tarball)" -C /usr/local --strip-components 1 --no-overwrite-dir
  boot_node
  write /etc/systemd/system/nvidia-cdi-refresh.service.d/quick.conf $'[Service]\nTimeoutStartSec=1'
  for fault in mismatch:exit-code hang:timeout; do
    echo "${fault%:*}" >/run/sim/faults
    rm -f /run/engine-saw
    start_node
    equals "$(cat /run/engine-saw && echo started)" started
    equals "$(on_node systemctl show --value -p Result nvidia-cdi-refresh.service)" "${fault#*:}"
  done
}

@test "the NVML probe needs nothing newer than glibc 2.28" {
  skip_under_coverage
  probe=$STAGE/bin/nvshim-nvml-probe
  versions=$(readelf --version-info "$probe" | awk '$2 == "Name:" { print $3 }')
  has "$versions" GLIBC_2.
  equals "$(sort -V <<<"$versions"$'\nGLIBC_2.28' | tail -1)" GLIBC_2.28
  equals "$(readelf --dynamic "$probe" | sed -n 's/.*(NEEDED).*\[\(lib.*\)]/\1/p' | xargs)" \
    "libdl.so.2 libpthread.so.0 libc.so.6"
  symbols=$(readelf --symbols --wide "$probe")
  has "$symbols" .symtab
  lacks "$symbols" _GLOBAL__sub_I
}
