# Completion of gradwire for bash.

# Rows of CONTEXT|WORD|CHOICES|DESCRIPTION.
_gradwire_words() {
    cat <<'WORDS'
@WORDS@
WORDS
}

# What follows "--" is a command of its own.
_gradwire_trainer() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif ((COMP_CWORD == $1)); then
        mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[$1]}")
    fi
}

_gradwire() {
    local current=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]}
    local table context='' offers='' row word choices i IFS=$' \t\n'
    table=$'\n'$(_gradwire_words)
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        [[ $word != -- || $context != run ]] || { _gradwire_trainer $((i + 1)); return; }
        row=${context:+$context }$word
        [[ $table != *$'\n'"$row|"* ]] || context=$row
    done
    # bash makes three words of --flag=value.
    [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $current != = ]] || current=
    while IFS='|' read -r row word choices _; do
        [[ $row == "$context" ]] || continue
        if [[ $current == -* || $word != -* ]]; then
            offers+=" $word"
        elif [[ $word == "$flag" ]]; then
            offers+=" $choices"
        fi
    done <<<"${table:1}"
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$current")
}

complete -o default -F _gradwire gradwire
