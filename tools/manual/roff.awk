# What every man page shares.

function replaced(text, old, new,    at, out) {
    while ((at = index(text, old))) {
        out = out substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return out text
}

function escaped(text) {
    text = replaced(replaced(text, "\\", "\\e"), "-", "\\-")
    text = replaced(replaced(text, "'", "\\(aq"), "^", "\\(ha")
    text = replaced(replaced(text, "×", "\\(mu"), "`", "\\(ga")
    return text ~ /^\./ ? "\\&" text : text
}

# Running text, with `code` in bold.
function prose(text,    parts, count, i, out) {
    sub(/^ +/, "", text)
    count = split(text, parts, "`")
    for (i = 1; i <= count; i++)
        out = out (i % 2 ? escaped(parts[i]) : "\\fB" escaped(parts[i]) "\\fR")
    if (out == "")
        return
    if (wants_paragraph)
        print ".PP"
    print out
    wants_paragraph = 0
    after_heading = 0
}

function paragraph() { wants_paragraph = !after_heading }

function heading(macro, title) {
    print macro " \"" escaped(title) "\""
    wants_paragraph = 0
    after_heading = 1
}

function item(tag, text) {
    print ".TP\n\\fB" escaped(tag) "\\fR"
    wants_paragraph = 0
    prose(text)
}

# Lines of code, which are never joined; one that is too long goes on with an indent.
function code(text) {
    print ".TP 4\n\\fB" escaped(text) "\\fR"
    wants_paragraph = after_heading = 0
}

function see_also(pages) {
    heading(".SH", "SEE ALSO")
    prose(pages)
}

BEGIN {
    printf ".TH %s %s %s \"%s\"\n.nh\n.ad l\n", toupper(name), section, date, version
    heading(".SH", "NAME")
    prose(name " - " summary)
}
