/*
 * Turns the records of state format 1 into those of format 2. Both are fixed, so this file spells
 * out every size, number and word itself, and no change to the wire, to a structure or to a setting
 * may touch it. It checks only that the bytes add up; the reader of format 2 checks their sense.
 */
#include "server/metastore/format1.h"

#include <string.h>

#include "common/base/fields.h"
#include "common/base/list.h"

enum { ORIGIN = 1, JOB, VIEW, SAVER, TRAINER, SERVER, MESSAGES, PROGRESS, ENTRY, KINDS };
enum { PARTITIONS = 4096, DEAD = 3, GONE = 2 };

/* ---- Fields ---- */

static uint64_t take_number(gw_codec *in, size_t size)
{
    uint64_t value = 0;
    gw_code_raw(in, &value, size);
    return value;
}

static gw_bytes take_bytes(gw_codec *in, size_t size)
{
    gw_code_require(in, size <= in->left);
    if (in->failed || !size)
        return (gw_bytes){0};
    in->at += size;
    in->left -= size;
    return (gw_bytes){in->at - size, (uint32_t)size};
}

static void put_bytes(gw_fields *out, uint8_t number, gw_bytes bytes)
{
    gw_field_bytes(out, number, &bytes);
}

static uint64_t put_number(gw_fields *out, uint8_t number, uint64_t value)
{
    GW_FIELD(out, number, value);
    return value;
}

/*
 * Copies the next values to the fields from `number` on, one for each character of the layout: a
 * digit is a number of so many bytes, and 's' is text or bytes after their length.
 */
static void copy(gw_codec *in, gw_fields *out, uint8_t number, const char *layout)
{
    for (; *layout; layout++, number++) {
        if (*layout == 's')
            put_bytes(out, number, take_bytes(in, take_number(in, 4)));
        else
            put_number(out, number, take_number(in, (size_t)(*layout - '0')));
    }
}

/* The same for `count` inner records, which all get that number. */
static void copy_list(gw_codec *in, gw_fields *out, uint8_t number, uint64_t count,
                      const char *layout)
{
    for (; count && !in->failed; count--) {
        gw_fields item = gw_field_open(out, number);
        copy(in, &item, 1, layout);
        gw_field_close(out, &item);
    }
}

/* ---- The job ---- */

static void convert_origin(gw_codec *in, gw_fields *out)
{
    copy(in, out, 1, "8"); /* the job */
    put_number(out, 2, GW_FORMAT1_PROTOCOL);
    while (gw_codec_more(in))
        copy_list(in, out, 3, 1, "ss"); /* a setting's name and value */
}

static void convert_job(gw_codec *in, gw_fields *out)
{
    copy(in, out, 1, "4448"); /* entries, phase, restoring, host */
    take_number(in, 8);       /* spare, which is no longer kept */
    /* barriers, stop_wait, paused, uneven, server_lost, stopped_cleanly */
    copy(in, out, 5, "881111");
    /* the failure and its text, checkpoint, pause_cause, restore_path */
    copy(in, out, 11, "4ssss");
}

static void convert_view(gw_codec *in, gw_fields *out)
{
    if (!in->left)
        return;
    copy(in, out, 1, "8881"); /* job, number, epoch, cramped */
    take_bytes(in, 8 + 1);    /* barriers and paused, which the job's record has */
    uint64_t servers = put_number(out, 5, take_number(in, 4));
    uint64_t trainers = put_number(out, 6, take_number(in, 4));
    put_bytes(out, 7, take_bytes(in, (size_t)2 * PARTITIONS)); /* owners */
    if (take_number(in, 1))
        put_bytes(out, 8, take_bytes(in, (size_t)8 * PARTITIONS)); /* followers */
    copy_list(in, out, 9, servers, "s418");   /* address, engines, state, host */
    copy_list(in, out, 10, trainers, "4114"); /* incarnation, presence, initial, site */
}

static void convert_saver(gw_codec *in, gw_fields *out)
{
    copy(in, out, 1, "4888811"); /* phase, id, step, next_periodic, digest, periodic_due, again */
    copy(in, out, 8, "4ssss");   /* the error and its text, draft, last, stop_cause */
    copy_list(in, out, 13, 4, "84s"); /* answers: id, status, text */
    /* Requests: asker, reason, incarnation, id, rescheduled, released, directory. */
    copy_list(in, out, 14, take_number(in, 4), "444811s");
}

/* ---- Members ---- */

/* Returns the member's presence. */
static uint64_t convert_member(gw_codec *in, gw_fields *outer)
{
    gw_fields out = gw_field_open(outer, 1);
    uint64_t presence = put_number(&out, 1, take_number(in, 4));
    /* incarnation, pid, process, received, initial, stopping, end_acked */
    copy(in, &out, 2, "4488111");
    copy(in, &out, 9, "sssss"); /* host, transport, devices, eviction, declare_error */
    gw_field_close(outer, &out);
    return presence;
}

static void convert_trainer(gw_codec *in, gw_fields *out)
{
    convert_member(in, out);
    if (put_number(out, 2, take_number(in, 1))) /* in_barrier */
        copy_list(in, out, 3, 1, "84s");        /* digest, reduction, numbers */
}

/* A server's place in the view follows the member, but only until the job has a view. */
static void convert_server(gw_codec *in, gw_fields *outer)
{
    uint64_t presence = convert_member(in, outer);
    if (!in->left)
        return;
    gw_fields out = gw_field_open(outer, 2);
    copy(in, &out, 1, "s"); /* address */
    uint64_t host = take_number(in, 8);
    copy(in, &out, 2, "4"); /* engines */
    put_number(&out, 3, presence == DEAD ? GONE : 0);
    put_number(&out, 4, host);
    gw_field_close(outer, &out);
}

static void convert_messages(gw_codec *in, gw_fields *out)
{
    copy(in, out, 1, "18s"); /* afresh, acked, frames */
}

static void convert_progress(gw_codec *in, gw_fields *out)
{
    copy_list(in, out, 1, 4, "18s"); /* present, step, bytes */
}

/* ---- Tensors ---- */

typedef enum { NUMBER, CHOICE, WORD } option_type;

typedef struct option {
    const char *name;
    uint8_t size;
    option_type type;
    const char *choices[5];
} option;

enum { HYPERPARAMETERS = 17 }; /* the last so many */

static const option options[] = {
    {"init", 4, CHOICE, {"normal", "uniform", "zeros"}},
    {"rowwise", .size = 1},
    {"init_scale", .size = 8},
    {"seed", .size = 8},
    {"admit_after", .size = 8},
    {"expire_after", .size = 8},
    {"max_memory", .size = 8},
    {"rule", 4, CHOICE, {"sgd", "adam", "adamw", "adagrad", "average"}},
    {"mode", 4, CHOICE, {"sync", "async", "rounds"}},
    {"nonfinite", 4, CHOICE, {"error", "pass", "skip"}},
    {"quorum", .size = 8},
    {"staleness", .size = 8},
    {"deterministic", .size = 1},
    {"amsgrad", .size = 1},
    {"initial_accumulator_value", .size = 8},
    {"wire", 4, CHOICE, {"native", "fp16", "bf16"}},
    {"priority", .size = 8},
    {"compress", 4, CHOICE, {"none", "int8"}},
    {"group", 64, .type = WORD},
    {"lr", .size = 8},
    {"weight_decay", .size = 8},
    {"momentum", .size = 8},
    {"dampening", .size = 8},
    {"betas", .size = 16},
    {"eps", .size = 8},
    {"lr_decay", .size = 8},
    {"lr_end", .size = 8},
    {"power", .size = 8},
    {"gamma", .size = 8},
    {"clip_norm", .size = 8},
    {"steps", .size = 8},
    {"step_size", .size = 8},
    {"warmup", .size = 8},
    {"schedule", 4, CHOICE, {"constant", "step", "linear", "poly", "cosine"}},
    {"nesterov", .size = 1},
    {"maximize", .size = 1},
};

static void convert_option(gw_codec *in, gw_fields *out, const option *o)
{
    const char *text = o->name;
    gw_field_text(out, 1, &text);
    if (o->type == CHOICE) {
        uint64_t choice = take_number(in, o->size);
        text = choice < GW_LENGTH(o->choices) ? o->choices[choice] : NULL;
        gw_code_require(in, text);
        gw_field_text(out, 2, &text);
        return;
    }
    gw_bytes value = take_bytes(in, o->size);
    if (o->type == WORD && value.size)
        value.size = (uint32_t)strnlen(value.data, value.size - 1) + 1;
    put_bytes(out, 2, value);
}

/* The last `count` of the options. */
static void convert_options(gw_codec *in, gw_fields *outer, uint8_t number, size_t count)
{
    for (size_t i = GW_LENGTH(options) - count; i < GW_LENGTH(options); i++) {
        gw_fields out = gw_field_open(outer, number);
        convert_option(in, &out, &options[i]);
        gw_field_close(outer, &out);
    }
}

static void convert_spec(gw_codec *in, gw_fields *outer)
{
    gw_fields out = gw_field_open(outer, 1);
    copy(in, &out, 1, "s4"); /* name, type */
    put_bytes(&out, 4, take_bytes(in, 8 * put_number(&out, 3, take_number(in, 4)))); /* shape */
    copy(in, &out, 5, "1");                                                          /* sparse */
    convert_options(in, &out, 6, GW_LENGTH(options));
    gw_field_close(outer, &out);
}

/* The options that the servers first had came in a second spec, of which the rest is a repeat. */
static void convert_original(gw_codec *in, gw_fields *out)
{
    take_bytes(in, take_number(in, 4) + 4);     /* name, type */
    take_bytes(in, 8 * take_number(in, 4) + 1); /* shape, sparse */
    convert_options(in, out, 2, GW_LENGTH(options));
}

static void convert_restored_position(gw_codec *in, gw_fields *outer)
{
    gw_fields out = gw_field_open(outer, 15);
    take_bytes(in, 4 + 1);  /* tensor and whole, which a restore left zero */
    copy(in, &out, 1, "8"); /* step */
    take_bytes(in, 8);      /* barriers, likewise */
    convert_options(in, &out, 2, HYPERPARAMETERS);
    gw_field_close(outer, &out);
}

static void convert_entry(gw_codec *in, gw_fields *out)
{
    if (!in->left)
        return;
    convert_spec(in, out);
    convert_original(in, out);
    bool unmade = !put_number(out, 3, take_number(in, 4));
    copy(in, out, 4, "444441"); /* declarer, root, create_status, unanswered, attempt, from_model */
    bool from_checkpoint = put_number(out, 10, take_number(in, 1));
    copy(in, out, 11, "111s"); /* has_values, supplying, waiting, create_error */
    if (from_checkpoint && unmade)
        convert_restored_position(in, out);
    put_bytes(out, 16, take_bytes(in, in->left)); /* uses */
}

/* ---- Records, which both formats frame alike ---- */

bool gw_format1_convert(gw_bytes records, gw_buf *out)
{
    static void (*const converters[KINDS])(gw_codec *, gw_fields *) = {
        [ORIGIN] = convert_origin,     [JOB] = convert_job,           [VIEW] = convert_view,
        [SAVER] = convert_saver,       [TRAINER] = convert_trainer,   [SERVER] = convert_server,
        [MESSAGES] = convert_messages, [PROGRESS] = convert_progress, [ENTRY] = convert_entry};
    gw_codec all = gw_reader(records), writer = gw_writer(out);
    gw_buf fields = {0};
    while (gw_codec_more(&all)) {
        uint8_t kind = (uint8_t)take_number(&all, 1);
        uint32_t index = (uint32_t)take_number(&all, 4);
        gw_codec in = gw_reader(take_bytes(&all, take_number(&all, 4)));
        bool known = kind < KINDS && converters[kind];
        fields.size = 0;
        if (known)
            converters[kind](&in, &(gw_fields){.codec = gw_writer(&fields)});
        gw_code_require(&all, known && !in.failed && !in.left);
        gw_bytes body = gw_buf_bytes(&fields);
        GW_CODE(&writer, kind);
        GW_CODE(&writer, index);
        gw_code_bytes(&writer, &body);
    }
    out->failed |= fields.failed;
    gw_buf_free(&fields);
    return !all.failed;
}
