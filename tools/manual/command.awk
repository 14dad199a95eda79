# gradwire(1), from the lines that help.awk has sorted.

BEGIN {
    heading(".SH", "SYNOPSIS")
    code("gradwire COMMAND [--help | ARGUMENTS]")
    code("gradwire --version")
    heading(".SH", "DESCRIPTION")
    prose("Servers keep a model's parameters and run the optimizer. Trainers push gradients to")
    prose("them and pull the result, over RDMA, shared memory or TCP. Logs go to standard error.")
    heading(".SH", "COMMANDS")
}

kind == "command" {
    heading(".SS", "gradwire " command)
    prose(toupper(substr(about, 1, 1)) substr(about, 2) ".")
}

kind == "usage" {
    usage = substr($0, 8)
    remark = match(usage, /   +/) ? substr(usage, RSTART + RLENGTH) : ""
    code(remark == "" ? usage : substr(usage, 1, RSTART - 1))
    prose(remark)
}

kind == "flag" { item(flags, about) }
kind == "text" && !NF { paragraph() }
kind == "text" || kind == "more" { prose($0) }

END {
    heading(".SH", "ENVIRONMENT")
    prose("Every setting is also a variable: `--dead-after` is `GW_DEAD_AFTER`. `GW_TOKEN` holds")
    prose("the job's secret and `GW_ETCD_PASSWORD` etcd's; neither has a flag.")
    heading(".SH", "EXIT STATUS")
    prose("0 for success, 2 for wrong usage, and otherwise 1.")
    see_also("`gradwire`(3), `gradwire-settings`(7)")
}
