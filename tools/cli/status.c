#include "tools/cli/status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/config/arguments.h"
#include "common/transport/query.h"
#include "server/runtime/job_status.h"
#include "tools/cli/status_text.h"

typedef struct status_options {
    bool json, watch;
} status_options;

static const gw_setting option_rows[] = {
    GW_BARE_OPTION(status_options, json, "Print JSON."),
    GW_BARE_OPTION(status_options, watch, "Show the job every second, until it ends."),
};

/* Prints in ASCII, since JSON allows control characters beyond it, which a terminal would obey. */
static void print_json(const json_t *job, size_t layout)
{
    json_dumpf(job, stdout, layout | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}

static int show_once(const gw_arguments *arguments, bool json)
{
    json_t *job;
    gw_error err;
    if (gw_job_status_fetch(&arguments->settings, &job, &err))
        return gw_failure(arguments, &err);
    if (json)
        print_json(job, JSON_INDENT(2));
    else
        gw_status_print(stdout, job, false);
    json_decref(job);
    return GW_EXIT_OK;
}

/* ---- --watch ---- */

typedef struct watcher {
    gw_watcher hook;
    const gw_arguments *arguments;
    bool json;
    uint64_t frames;
    int exit_status;
} watcher;

static bool on_a_terminal(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && kind && strcmp(kind, "dumb") != 0;
}

/* Draws over the last frame, with as many lines as fit. Long ones wrap, and take more rows. */
static void draw(const char *frame)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_row || !size.ws_col)
        size = (struct winsize){.ws_row = 24, .ws_col = 80};
    fputs("\033[H", stdout);
    for (size_t rows = 1; *frame;) {
        size_t length = strcspn(frame, "\n");
        rows += length / size.ws_col + 1;
        if (rows > size.ws_row)
            break;
        printf("%.*s%s\n", (int)length, frame, length && length % size.ws_col == 0 ? "" : "\033[K");
        frame += length + (frame[length] == '\n');
    }
    fputs("\033[J", stdout);
}

static void show_frame(const watcher *w, const json_t *job)
{
    char *frame = NULL, clock[16];
    size_t size;
    FILE *out = open_memstream(&frame, &size);
    if (!out)
        return;
    strftime(clock, sizeof clock, "%T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    fprintf(out, "%s ", clock);
    gw_status_print(out, job, true);
    fclose(out);
    if (frame && on_a_terminal())
        draw(frame);
    else if (frame)
        printf("%s%s", w->frames ? "\n" : "", frame);
    free(frame);
}

static bool on_answer(gw_watcher *hook, const char *answer)
{
    watcher *w = GW_OWNER(hook, watcher, hook);
    json_t *job;
    gw_error err;
    if (gw_job_status_parse(answer, &job, &err)) {
        w->exit_status = gw_failure(w->arguments, &err);
        return false;
    }
    if (w->json)
        print_json(job, JSON_COMPACT);
    else
        show_frame(w, job);
    w->frames++;
    bool failed = fflush(stdout) || gw_is_in_state(job, "failed");
    bool more = !failed && !gw_is_in_state(job, "finished");
    w->exit_status = failed ? GW_EXIT_FAILED : GW_EXIT_OK;
    json_decref(job);
    return more;
}

/*
 * Redials whenever a connection that gave a frame is lost, as happens while the output is blocked.
 */
static int watch(const gw_arguments *arguments, bool json)
{
    static const gw_msg request = {.type = GW_MSG_STATUS};
    watcher w = {.hook = {GW_SECOND, on_answer}, .arguments = arguments, .json = json};
    gw_error err;
    for (uint64_t before = 0; gw_query_repeatedly(&arguments->settings, &request, &w.hook, &err);
         before = w.frames)
        if (w.frames == before)
            return gw_failure(arguments, &err);
    return w.exit_status;
}

static int show(const gw_command *command, int argc, char **argv)
{
    gw_arguments arguments;
    status_options options = {0};
    if (!gw_arguments_read(&arguments, command, argc, argv, &options))
        return arguments.exit_status;
    return options.watch ? watch(&arguments, options.json) : show_once(&arguments, options.json);
}

const gw_command gw_cmd_status = {
    .name = "status",
    .summary = "show a running job, and what it waits for",
    .synopses = {{"gradwire status [--json] [--watch] --coordinator ADDRESS", NULL}},
    .about = "Shows a running job's pace, what holds it back, its members and its tensors. With\n"
             "--watch it does so every second until the job ends, and fails if the job does.",
    .options = {option_rows, GW_LENGTH(option_rows)},
    .roles = GW_FOR_OPERATOR,
    .run = show,
};
