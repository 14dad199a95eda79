# gradwire-settings(7), from `gradwire settings --markdown`.

/^## / {
    heading(".SH", toupper(substr($0, 4)))
    started = 1
    next
}

/^\| `/ {
    split(substr($0, 3, length($0) - 4), cell, / \| /)
    item(replaced(cell[1], "`", "") (cell[2] == "" ? "" : "=" cell[2]), cell[5])
    prose("It takes " cell[3] ". For: " cell[4] ".")
}

started && !NF { paragraph() }
started && !/^\|/ { prose($0) }

END { see_also("`gradwire`(1), `gradwire`(3)") }
