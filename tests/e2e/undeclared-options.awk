# Fails if a command's function, or one that it hands its Arguments to, asks for an option that the
# command does not declare. A function that no table names must suit at least one command. This reads
# the source, so it also sees the branches that no test runs. A name that is computed at run time is
# left to the check in Arguments itself.
# Usage: awk -f undeclared-options.awk COMMANDS SOURCE...   COMMANDS has lines "WORDS: NAME NAME...".

# Returns the names that a function and its callees ask for.
function asked_by(caller,    names, callees, i, callee) {
  if (visited[caller]++) return ""
  names = asks[caller]
  for (i = split(calls[caller], callees); i > 0; i--) {
    callee = file_of[caller] ":" callees[i]
    names = names asked_by(callee in file_of ? callee : exported[callees[i]])
  }
  return names
}

function declares_all(command, names,    list, i) {
  sub(/.*:/, "", command)
  for (i = split(names, list); i > 0; i--)
    if (!index(command, " " list[i] " ")) return 0
  return 1
}

# Notes args.value("name") and helper(args, "name") as questions, and helper(..., args) as a call.
function read_function(text,    rest, found) {
  for (rest = text; match(rest, /args(\.(has|on|values?|list)\( *|, +)"[^"]*"/); questions++) {
    split(substr(rest, RSTART, RLENGTH), found, "\"")
    asks[current] = asks[current] " " found[2]
    rest = substr(rest, RSTART + RLENGTH)
  }
  for (rest = text; match(rest, /[a-z_]+\(([^()]*[ ,])?args[,)]/); rest = substr(rest, RSTART + RLENGTH)) {
    split(substr(rest, RSTART, RLENGTH), found, "(")
    calls[current] = calls[current] " " found[1]
  }
}

NR == FNR { commands[" " $0 " "]; next }

# clang-format starts a function, and ends it, in the first column.
/^[a-zA-Z].*\(/ && match($0, /[a-z_]+\(/) {
  name = substr($0, RSTART, RLENGTH - 1)
  current = exported[name] = FILENAME ":" name
  file_of[current] = FILENAME
  body = word = ""
}
# In a table, a command's function ends a line that follows the command's name.
/\.names = |hook\("/ { split($0, parts, /[",]/); word = $0 ~ /(\.names = |hook\()"/ ? parts[2] : "" }
word && match($0, /[a-z_]+[}),;]+$/) {
  split(substr($0, RSTART), parts, /[}),;]/)
  command_of[FILENAME ":" parts[1]] = " " word ":"
}
{ body = body " " $0 }
/^}$|^[a-zA-Z].*}$/ { read_function(body); body = "" }

END {
  for (caller in file_of) {
    split("", visited)
    names = asked_by(caller)
    fits = 0
    for (command in commands)
      if (!(caller in command_of) || index(command, command_of[caller])) fits = fits || declares_all(command, names)
    if (!fits) { print caller " asks for an undeclared option among these:" names; failed = 1 }
  }
  if (questions < 100) { print "only " questions + 0 " uses of `args` were found; has it another name?"; failed = 1 }
  exit failed
}
