# Turns what `nvidia-ctk config keys` prints into docs/config-keys.md.
BEGIN {
  print "# Config keys\n"
  print "<!-- scripts/update-reference writes this page from the table in config/keys.cpp. -->\n"
  print "This page lists every key of `/etc/nvidia-container-runtime/config.toml`. `nvidia-ctk config keys` and"
  print "`man nvidia-container-runtime-config.toml` say the same. [Configuration](configuration.md) explains"
  print "which files are read, how to edit them, and what a mistake does.\n"
  print "In `nvidia-ctk config --set`, a key's name starts with its table, as in `nvidia-container-runtime.mode`."
  print "The keys under `[nvshim]` are nvshim's own, and NVIDIA's toolkit ignores them. A security key that"
  print "stands in the wrong table earns a warning, and still holds if it has its stricter value."
}

{ gsub(/\|/, "\\|") }
/^[A-Z]/ {
  sub(/:$/, "")
  sub(/\[.*\]/, "`&`")
  print "\n## " $0 "\n\n| Key | Type | Default | Description |\n|---|---|---|---|"
  next
}
/^  [^ ]/ { key = $1; next }
sub(/^ +Type: /, "") { type = $0; next }
sub(/^ +Default: /, "") { print "| `" key "` | " type " | `" $0 "` | " description " |"; next }
sub(/^ +/, "") { description = $0 }
