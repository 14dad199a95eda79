# The table that both shells complete from, with rows of CONTEXT|WORD|CHOICES|DESCRIPTION. It reads
# `gradwire settings --markdown`, and then the lines that help.awk has sorted.

function row(context, word, choices, text) {
    if ((context, word) in seen)
        return
    seen[context, word] = 1
    sub(/\.( .*)?$/, "", text)
    print context "|" word "|" choices "|" text
}

# The words of a list such as "a, b or c", if one ends the first clause.
function listed(text) {
    sub(/[.;]( .*)?$/, "", text)
    if (!match(text, /([a-z0-9_-]+, )*[a-z0-9_-]+ or [a-z0-9_-]+$/))
        return ""
    text = substr(text, RSTART)
    gsub(/, | or /, " ", text)
    return text
}

function flag_rows(    names, count, i, choices) {
    count = split(flags, names, ", ")
    if (in_settings)
        choices = takes[names[count]]
    else
        choices = listed(about)
    for (i = 1; i <= count; i++)
        row(command, names[i], choices, about)
    if (command == "run")
        run_flags[flags] = about
}

# Flags that only the usage lines name, and the settings of a command that takes any.
function end_command(    flag) {
    while (match(usages, /--[a-z][a-z-]*/)) {
        flag = substr(usages, RSTART, RLENGTH)
        usages = substr(usages, RSTART + RLENGTH)
        row(last_command, flag, takes[flag], "")
    }
    if (texts ~ /Any setting/)
        for (flag in run_flags)
            row(last_command, flag, takes[flag], run_flags[flag])
    row(last_command, "--help", "", "Show the usage")
    usages = texts = in_settings = ""
}

FNR == NR {
    split($0, cell, / \| /)
    gsub(/[|` ]/, "", cell[1])
    gsub(/_/, "-", cell[1])
    if (cell[3] ~ /^([a-z0-9_]+(,| or) )*[a-z0-9_]+$/ && cell[3] != "text" && !tensor_settings)
        takes["--" cell[1]] = cell[3] ~ / / ? listed(cell[3]) : cell[3]
    tensor_settings += /^## Tensor/
    next
}

kind == "command" {
    end_command()
    last_command = command
    has_verb = split(command, words, " ") == 2
    row("", words[1], "", has_verb ? "" : about)
    if (has_verb)
        row(words[1], words[2], "", about)
}

kind == "usage" { usages = usages " " $0 }
kind == "text" { texts = texts " " $0 }
/^Settings / { in_settings = 1 }
kind == "flag" { flag_rows() }

END {
    end_command()
    row("", "--version", "", "Show the version")
}
