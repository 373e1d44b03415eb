# Turns what print-help prints into the program's bash completion.
# Variables: names, all those of the program; inherits, 1 if an option may follow a subcommand.
function parent_of(command) { sub(/ [^ ]+$/, "", command); return command }

# The nearest command's option hides one of the same name above it.
function add_option(command, option, value) {
  if ((command, option) in value_of) return
  value_of[command, option] = value
  options[command] = options[command] " " option
}

function add_subcommand(word,    parent) {
  parent = parent_of(command)
  subcommands[parent] = subcommands[parent] " " word
  leads_to = leads_to sprintf("    ['%s %s']='%s'\n", parent, word, command)
}

/^@ / {
  command = commands[++count] = substr($0, 3)
  if (count > 1) add_subcommand($NF)
}
{ gsub(/,/, "") }
/^Aliases: / { for (i = 2; i <= NF; i++) add_subcommand($i) }
/^[A-Z][a-z]+:$/ { part = $0; next }
/^$/ || /^@ / { part = "" }
# A value in brackets is optional, and so never a word of its own.
part == "Options:" && /^  -/ { for (i = 1; i <= NF && $i ~ /^-/; i++) add_option(command, $i, $NF ~ /^[-[]/ ? "" : $NF) }

END {
  for (i = 1; i <= count; i++) {
    command = commands[i]
    total = inherits && i > 1 ? split(options[parent_of(command)], list) : 0
    for (j = 1; j <= total; j++) add_option(command, list[j], value_of[parent_of(command), list[j]])
    words = words sprintf("    ['%s']='%s%s'\n", command, subcommands[command], options[command])
    total = split(options[command], list)
    for (j = 1; j <= total; j++)
      if (value_of[command, list[j]] != "")
        values = values sprintf("    ['%s %s']='%s'\n", command, list[j], value_of[command, list[j]])
  }
  name = "_" commands[1]
  gsub(/-/, "_", name)
  print "# Generated from the help of " commands[1] ".\n" name "() {"
  print "  local -A words=(\n" words "  ) leads_to=(\n" leads_to "  ) values=(\n" values "  )"
  print "  local command=" commands[1] " current=${COMP_WORDS[COMP_CWORD]} word value= choices"
  print "  for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do"
  print "    if [[ $word == = ]]; then continue"
  print "    elif [[ $value ]]; then value="
  print "    elif [[ ${leads_to[$command $word]-} ]]; then command=${leads_to[$command $word]}"
  print "    else value=${values[$command $word]-${values[$command -$word]-}}; fi"
  print "  done"
  print "  case $value in"
  print "    '') choices=${words[$command]}; [[ $current == -* ]] || choices=${choices%% -*} ;;"
  print "    *'|'*) choices=${value//|/ } ;;"
  print "  esac"
  print "  mapfile -t COMPREPLY < <(compgen -W \"${choices-}\" -- \"${current#=}\")"
  print "}\ncomplete -o default -F " name names
}
