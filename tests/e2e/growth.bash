# How the processor time of a command grows with its input.

# Prints the processor time of a command and its children, in milliseconds.
milliseconds() {
  local TIMEFORMAT='%3U %3S'
  { time "$@" >/run/said 2>&1; } 2>/run/time || { cat /run/said >&2 && return 1; }
  awk '{ print int(($1 + $2) * 1000) }' /run/time
}

# Usage: grows_linearly SIZE MAKE_INPUT COMMAND...
# Ten times the size costs a quadratic step a hundred times as much. The clock ticks in 4 ms.
grows_linearly() {
  local size costs=()
  for size in "$1" $(($1 * 10)); do
    eval "$2"
    costs+=("$(milliseconds "${@:3}")")
  done
  echo "${costs[*]} ms for $2, up to a size of $size"
  ((costs[1] <= 25 * (costs[0] + 4)))
}
