/* `gradwire status` */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/transport/query.h"
#include "tools/cli/arguments.h"
#include "tools/cli/status_text.h"

static const gw_usage usage = {
    "status",
    "usage: gradwire status [--json] [--watch] --coordinator ADDRESS\n\n"
    "Shows a running job's pace, what holds it back, its members and its tensors. With --watch it\n"
    "does so every second until the job ends, and fails if the job does.\n",
    GW_FOR_OPERATOR, "--json", GW_NO_OPERANDS};

static const gw_msg request = {.type = GW_MSG_STATUS};
static const gw_error garbled = {GW_ERR_TRANSPORT, "the coordinator's answer is not JSON"};

/* In ASCII, since JSON lets through control characters beyond it, which a terminal would obey. */
static void print_json(const json_t *job, size_t layout)
{
    json_dumpf(job, stdout, layout | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}

static int show_once(const gw_arguments *arguments)
{
    char *answer = NULL;
    gw_error err;
    if (gw_inquire(&arguments->settings, &request, &answer, &err))
        return gw_failure(arguments, &err);
    json_t *job = json_loads(answer, 0, NULL);
    if (job && arguments->flag)
        print_json(job, JSON_INDENT(2));
    else if (job)
        gw_status_print(stdout, job, false);
    int status = job ? GW_EXIT_OK : gw_failure(arguments, &garbled);
    json_decref(job);
    free(answer);
    return status;
}

/* ---- --watch ---- */

typedef struct watcher {
    gw_follower follower;
    const gw_arguments *arguments;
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

static bool on_answer(gw_follower *follower, const char *answer)
{
    watcher *w = GW_OWNER(follower, watcher, follower);
    json_t *job = json_loads(answer, 0, NULL);
    if (!job) {
        w->exit_status = gw_failure(w->arguments, &garbled);
        return false;
    }
    if (w->arguments->flag)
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

/* A connection that has served is dialled again: it is also lost while the output is blocked. */
static int watch(const gw_arguments *arguments)
{
    watcher w = {.follower = {GW_SECOND, on_answer}, .arguments = arguments};
    gw_error err;
    for (uint64_t before = 0; gw_follow(&arguments->settings, &request, &w.follower, &err);
         before = w.frames)
        if (w.frames == before)
            return gw_failure(arguments, &err);
    return w.exit_status;
}

static bool take_flag(char **words, const char *flag)
{
    char **kept = words;
    for (; *words; words++)
        if (strcmp(*words, flag) != 0)
            *kept++ = *words;
    *kept = NULL;
    return kept != words;
}

int gw_cmd_status(int argc, char **argv)
{
    gw_arguments arguments;
    bool watching = take_flag(argv + 1, "--watch");
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    return watching ? watch(&arguments) : show_once(&arguments);
}
