# gradwire(3), from the public headers. A comment that starts with /** describes the declarations
# up to the next empty line, and one that starts with /* ---- opens a section.

function end_entry(    i) {
    for (i = 1; i <= declared; i++)
        print (i == 1 ? ".TP 4\n" : ".TQ\n") "\\fB" escaped(declarations[i]) "\\fR"
    if (declared)
        wants_paragraph = after_heading = 0
    prose(comment)
    paragraph()
    declared = 0
    comment = ""
}

function read_comment(line) {
    in_comment = line !~ /\*\/$/
    sub(/ *\*\/$/, "", line)
    sub(/^ *(\/\*\*?|\*) */, "", line)
    if (line ~ /^---- /)
        heading(".SH", toupper(substr(line, 6, length(line) - 10)))
    else if (line != "")
        comment = comment " " line
}

function read_code(line) {
    sub(/\/\*\*< /, "/* ", line)
    gsub(/  +/, " ", line)
    sub(/^ /, "", line)
    if (continued)
        declarations[declared] = declarations[declared] " " line
    else
        declarations[++declared] = line
    continued = line ~ /\(.*,$/ || (continued && line ~ /,$/)
}

BEGIN {
    heading(".SH", "SYNOPSIS")
    code("#include <gradwire.h>")
    code("cc train.c $(pkg-config --cflags --libs gradwire)")
}

FNR == 1 { heading(".SH", NR == 1 ? "DESCRIPTION" : "TYPES") }
/^#|^extern "C"|^}$|^ \* gradwire: / { next }
in_comment || /^\/\*/ { read_comment($0); next }
NF { read_code($0) }
!NF { end_entry() }

END {
    end_entry()
    see_also("`gradwire`(1), `gradwire-settings`(7)")
}
