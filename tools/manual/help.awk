# Takes apart the --help of every command, each under a line "== COMMAND:SUMMARY". It sets `kind`
# to command, usage, flag, more (of a flag's text) or text.

{ kind = kind == "usage" && /^ / ? "usage" : "text" }

/^== / {
    kind = "command"
    command = substr($0, 4, index($0, ":") - 4)
    about = substr($0, index($0, ":") + 1)
}

/^usage: / { kind = "usage" }

kind == "text" && match($0, /^ +(-[A-Za-z], )?--[A-Za-z0-9_-]+/) {
    kind = "flag"
    flags = substr($0, 1, RLENGTH)
    about = substr($0, RLENGTH + 1)
    sub(/^ +/, "", flags)
    sub(/^ +/, "", about)
}

kind == "text" && /^        / { kind = "more" }
