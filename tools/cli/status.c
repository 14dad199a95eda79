/* `gradwire status` */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli/arguments.h"
#include "tools/cli/inquiry.h"

enum { TENSORS_SHOWN = 20 };

static const gw_usage usage = {
    "status",
    "usage: gradwire status [--json] --coordinator ADDRESS\n\n"
    "Shows a running job's members, their transports, its tensors and what it is waiting for.\n",
    GW_FOR_OPERATOR, "--json", GW_NO_OPERANDS};

typedef struct shown {
    char text[GW_ERROR_BYTES];
} shown;

static shown text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    shown safe;
    gw_escape(safe.text, sizeof safe.text, text ? text : "");
    return safe;
}

static unsigned long long count_of(const json_t *object, const char *key)
{
    return (unsigned long long)json_integer_value(json_object_get(object, key));
}

static void print_member(const json_t *member, const char *role, const char *number)
{
    shown reason = text_of(member, "transport_reason");
    printf("%-6s %-4llu %-7s", role, count_of(member, number), text_of(member, "state").text);
    if (count_of(member, "pid"))
        printf(" host %s, pid %llu", text_of(member, "host").text, count_of(member, "pid"));
    if (*text_of(member, "transport").text)
        printf(", %s", text_of(member, "transport").text);
    if (*reason.text)
        printf(" (%s)", reason.text);
    puts(json_is_true(json_object_get(member, "in_barrier")) ? ", in a barrier" : "");
}

static void print_trainer(const json_t *trainer)
{
    const json_t *device;
    size_t i;
    print_member(trainer, "rank", "rank");
    json_array_foreach (json_object_get(trainer, "devices"), i, device) {
        shown reason = text_of(device, "reason");
        printf("%20s%s, %s", "", text_of(device, "device").text, text_of(device, "path").text);
        printf(*reason.text ? " (%s)\n" : "%s\n", reason.text);
    }
}

static void print_server(const json_t *server)
{
    print_member(server, "server", "index");
    if (count_of(server, "engines"))
        printf("%20sat %s, engines %llu, model %s, in %s, out %s, late pushes %llu\n", "",
               text_of(server, "address").text, count_of(server, "engines"),
               gw_size_text(count_of(server, "model_bytes")).text,
               gw_size_text(count_of(server, "bytes_in")).text,
               gw_size_text(count_of(server, "bytes_out")).text, count_of(server, "late_pushes"));
}

static void print_job(const json_t *job)
{
    const json_t *tensors = json_object_get(job, "tensors"), *item;
    size_t i;
    printf("%s, at step %llu, view %llu\n", text_of(job, "state").text, count_of(job, "step"),
           count_of(job, "view"));
    if (*text_of(job, "failure").text)
        puts(text_of(job, "failure").text);
    if (*text_of(job, "checkpoint").text)
        printf("last checkpoint: %s\n", text_of(job, "checkpoint").text);
    json_array_foreach (json_object_get(job, "waiting"), i, item)
        printf("for %.1fs: %s\n", json_number_value(json_object_get(item, "seconds")),
               text_of(item, "text").text);
    putchar('\n');
    json_array_foreach (json_object_get(job, "servers"), i, item)
        print_server(item);
    json_array_foreach (json_object_get(job, "trainers"), i, item)
        print_trainer(item);
    for (i = 0; i < TENSORS_SHOWN && (item = json_array_get(tensors, i)); i++)
        printf("%s'%s'  %s\n", i ? "" : "\n", text_of(item, "name").text,
               text_of(item, "declaration").text);
    if (json_array_size(tensors) > TENSORS_SHOWN)
        printf("and %zu more tensors; --json lists all\n",
               json_array_size(tensors) - TENSORS_SHOWN);
}

int gw_cmd_status(int argc, char **argv)
{
    gw_arguments arguments;
    char *answer = NULL;
    gw_error err;
    if (!gw_arguments_read(&arguments, &usage, argc, argv))
        return arguments.exit_status;
    if (gw_inquire(&arguments.settings, &(gw_msg){.type = GW_MSG_STATUS}, &answer, &err))
        return gw_failure(&arguments, &err);
    json_t *job = json_loads(answer, 0, NULL);
    if (job && arguments.flag)
        puts(answer);
    else if (job)
        print_job(job);
    int status = job ? GW_EXIT_OK
                     : gw_failure(&arguments, &(gw_error){GW_ERR_TRANSPORT,
                                                          "the coordinator's answer is not JSON"});
    json_decref(job);
    free(answer);
    return status;
}
