/* A tensor's settings. */
#include "common/config/options.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "common/base/assert.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/rules.h"

static const char *const schedule_names[] = {"constant", "step", "linear", "poly", "cosine", NULL};
static const char *const nonfinite_names[] = {"error", "pass", "skip", NULL};
static const char *const wire_names[] = {"native", "fp16", "bf16", NULL};
static const char *const init_names[] = {"normal", "uniform", "zeros", NULL};
static const char *const compress_names[] = {"none", "int8", NULL};
const char *const gw_mode_names[] = {"sync", "async", "rounds", NULL};

/* A row's flags: which rules and schedules it applies to, and whether it is fixed. */
#define SCHEDULE(schedule) (1U << (8 + (schedule)))
enum {
    EVERY_RULE = 0,
    OPTIMIZERS = 1 << 0, /* every rule but average */
    SOME_RULES = 1 << 1, /* those that name it in rules.def */
    STEPPED = SCHEDULE(GW_SCHEDULE_STEP),
    POLY = SCHEDULE(GW_SCHEDULE_POLY),
    DECAYING = SCHEDULE(GW_SCHEDULE_LINEAR) | POLY | SCHEDULE(GW_SCHEDULE_COSINE),
    SOME_SCHEDULES = STEPPED | DECAYING,
    TABLES = 1 << 24, /* for sparse tables only */
    DENSE = 1 << 25,  /* not for them */
    FIXED = 1 << 16,
    PROCEDURAL = 1 << 17,
    RARE = 1 << 18 /* written to a checkpoint only if it is not the default */
};

#define ROW(field, type, flags, ...)                                                               \
    {                                                                                              \
#field, GW_TYPE_##type, (flags) | FIXED, offsetof(gw_options, field), __VA_ARGS__          \
    }
#define HYPER(field, type, flags, ...)                                                             \
    {                                                                                              \
#field, GW_TYPE_##type, flags, offsetof(gw_options, hyper.field), __VA_ARGS__              \
    }
#define SPARSE(field, type, flags, ...)                                                            \
    {                                                                                              \
#field, GW_TYPE_##type, (flags) | TABLES | FIXED | RARE,                                   \
            offsetof(gw_options, sparse.field), __VA_ARGS__                                        \
    }
#define BIG 1e30

static const gw_setting rows[] = {
    ROW(rule, CHOICE, EVERY_RULE, "sgd",
        "The optimizer. average publishes the mean itself, and is the default under mode=rounds.",
        .choices = gw_rule_names),
    HYPER(lr, REAL, OPTIMIZERS, "0.001", "Learning rate.", .max = BIG),
#define GW_HYPER(name, type, flags, ...) HYPER(name, type, (flags) | SOME_RULES, __VA_ARGS__),
#define GW_FIXED(name, type, flags, ...) ROW(name, type, (flags) | SOME_RULES, __VA_ARGS__),
#include "common/config/rules.def"
    HYPER(maximize, BOOL, OPTIMIZERS, "false", "Follow the gradient upwards.", .min = 0),
    HYPER(schedule, CHOICE, OPTIMIZERS, "constant", "How the learning rate changes with the step.",
          .choices = schedule_names),
    HYPER(warmup, COUNT, OPTIMIZERS, "0", "Steps over which the rate rises from 0 to lr.",
          .max = 1e15),
    HYPER(steps, COUNT, OPTIMIZERS | DECAYING, NULL,
          "The step at which the rate reaches lr_end, warmup included. Required.", .max = 1e15),
    HYPER(lr_end, REAL, OPTIMIZERS | DECAYING, "0", "The final learning rate.", .max = BIG),
    HYPER(power, REAL, OPTIMIZERS | POLY, "1", "Exponent of the decay.", .max = 1000),
    HYPER(step_size, COUNT, OPTIMIZERS | STEPPED, NULL,
          "Steps between drops of the rate. Required.", .max = 1e15),
    HYPER(gamma, REAL, OPTIMIZERS | STEPPED, "0.1", "The factor of each drop.", .max = 1000),
    SPARSE(init, CHOICE, EVERY_RULE, "normal",
           "How a row's first value is drawn, from seed and its id alone.", .choices = init_names),
    SPARSE(init_scale, REAL, EVERY_RULE, "0.01",
           "The standard deviation for init=normal, and the bound for init=uniform.", .max = BIG),
    SPARSE(seed, COUNT, EVERY_RULE, NULL,
           "Tables with the same seed give an id the same first value. By default a new table's "
           "follows from its name, and a stored one keeps its own.",
           .max = 1e15),
    SPARSE(admit_after, COUNT, EVERY_RULE, "1",
           "An id gets a row once this many steps have pushed it. Until then its gradients are "
           "dropped.",
           .min = 1, .max = 1e9),
    SPARSE(expire_after, COUNT, EVERY_RULE, "0",
           "Forget a row once this many steps in succession have trained the table without pushing "
           "it. 0 never does.",
           .max = 1e9),
    SPARSE(max_memory, SIZE, EVERY_RULE | PROCEDURAL, "0",
           "The most that the table may take, on all servers together. 0 leaves it to the servers' "
           "own limits.",
           .max = 0x1p50),
    HYPER(clip_norm, REAL, EVERY_RULE | DENSE | RARE, "0",
          "Scale the mean gradient down when the norm over its group exceeds this. 0 never does.",
          .max = BIG),
    ROW(group, WORD, EVERY_RULE | DENSE | PROCEDURAL | RARE, NULL,
        "Tensors with the same group are clipped and skipped together. By default a tensor is "
        "alone.",
        .min = 0),
    ROW(nonfinite, CHOICE, EVERY_RULE | DENSE | PROCEDURAL, "error",
        "What a NaN or infinity in a gradient does. error refuses the whole push. skip leaves the "
        "whole group unchanged in that "
        "step. pass lets it through, for rule=average only.",
        .choices = nonfinite_names),
    ROW(wire, CHOICE, EVERY_RULE | DENSE | PROCEDURAL | RARE, "native",
        "Round the gradients and pulled values of an fp32 tensor to this type on their way. First "
        "values, state and checkpoints stay fp32. For host memory only.",
        .choices = wire_names),
    ROW(compress, CHOICE, EVERY_RULE | PROCEDURAL | RARE, "none",
        "Under mode=rounds, int8 uploads the change since the last pull in 8 bits, with error "
        "feedback. That costs a site 4 bytes an element. For host memory only.",
        .choices = compress_names),
    ROW(priority, COUNT, EVERY_RULE | PROCEDURAL | RARE, "0",
        "Of the tensors that wait on a lane, the highest goes first, and among equals the one that "
        "was declared first.",
        .max = 1e9),
    ROW(mode, CHOICE, EVERY_RULE | PROCEDURAL, "sync", "Overrides the job's mode.",
        .choices = gw_mode_names),
    ROW(staleness, BOUND, EVERY_RULE | PROCEDURAL | RARE, "none", "Overrides the job's staleness.",
        .max = 1e9),
    ROW(deterministic, BOOL, EVERY_RULE | PROCEDURAL, "false", "Overrides the job's deterministic.",
        .min = 0),
    ROW(quorum, COUNT, EVERY_RULE | PROCEDURAL, "0", "Overrides the job's quorum.", .max = 65536),
};

_Static_assert(GW_LENGTH(rows) <= GW_MAX_OPTIONS, "a set of these rows must fit in one word");

const gw_schema gw_options_table = {rows, GW_LENGTH(rows)};

/* ---- What each rule takes ---- */

typedef struct rule_rows {
    gw_row_set taken;
    gw_row_set own_defaults;
    gw_options defaults;
} rule_rows;

static rule_rows by_rule[GW_RULE_COUNT];

/* The row of a setting of rules.def. */
static const gw_setting *row_of(gw_rule_setting setting)
{
    return &rows[__builtin_ctzll((uint64_t)gw_options_of_some_rules()) + setting - 1];
}

static void read_rules(void)
{
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        rule_rows *its = &by_rule[rule];
        uint32_t excluded = SOME_RULES | (rule == GW_RULE_AVERAGE ? OPTIMIZERS : 0);
        its->taken = ~gw_schema_flagged(&gw_options_table, excluded);
        for (gw_rule_setting setting = 1; setting < GW_RULE_SETTING_END; setting++)
            if (gw_rule_takes(rule, setting))
                its->taken |= gw_schema_bit(&gw_options_table, row_of(setting));

        gw_error err = {0};
        gw_schema_defaults(&gw_options_table, &its->defaults);
        its->defaults.rule = rule;
        gw_schema_parse(&gw_options_table, &its->defaults, gw_rules[rule].defaults,
                        &its->own_defaults, &err);
        GW_ASSERT(!err.status && !(its->own_defaults & ~its->taken));
    }
}

static const rule_rows *rows_for(uint32_t rule)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_rules);
    GW_ASSERT(rule < GW_RULE_COUNT);
    return &by_rule[rule];
}

gw_row_set gw_options_of_some_rules(void)
{
    return gw_schema_flagged(&gw_options_table, SOME_RULES);
}

gw_row_set gw_options_of_rule(uint32_t rule)
{
    return rows_for(rule)->taken;
}

const gw_options *gw_options_defaults(uint32_t rule)
{
    return &rows_for(rule)->defaults;
}

static bool takes(uint32_t rule, const gw_setting *row)
{
    return gw_options_of_rule(rule) & gw_schema_bit(&gw_options_table, row);
}

static bool applies(const gw_setting *row, const gw_options *options)
{
    return takes(options->rule, row) &&
           (!(row->flags & SOME_SCHEDULES) || row->flags & SCHEDULE(options->hyper.schedule));
}

/* ---- The reference ---- */

static void rule_scope(const gw_setting *row, char *out, size_t size)
{
    bool by_schedule = row->flags & SOME_SCHEDULES;
    const char *const *names = by_schedule ? schedule_names : gw_rule_names;
    const char *before = by_schedule ? "schedule=" : "rule=";
    *out = '\0';
    if (!(row->flags & (OPTIMIZERS | SOME_RULES))) {
        gw_append(out, size, "every rule");
        return;
    }
    for (unsigned i = 0; names[i]; i++) {
        if (by_schedule ? row->flags & SCHEDULE(i) : takes(i, row)) {
            gw_append(out, size, "%s%s", before, names[i]);
            before = ", ";
        }
    }
}

void gw_option_scope(const gw_setting *row, char *out, size_t size)
{
    rule_scope(row, out, size);
    if (row->flags & (TABLES | DENSE))
        gw_append(out, size, row->flags & TABLES ? "; tables" : "; not tables");
}

void gw_option_defaults(const gw_setting *row, char *out, size_t size)
{
    *out = '\0';
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        if (!(rows_for(rule)->own_defaults & gw_schema_bit(&gw_options_table, row)))
            continue;
        char value[GW_SETTING_TEXT];
        gw_setting_format(row, gw_options_defaults(rule), value);
        gw_append(out, size, "%s%s for %s", *out ? ", " : " The default is ", value,
                  gw_rule_names[rule]);
    }
    if (*out)
        gw_append(out, size, ".");
}

/* ---- Checks ---- */

static gw_status check_named(const gw_options *options, gw_row_set named, gw_error *err)
{
    for (size_t i = 0; i < GW_LENGTH(rows); i++) {
        if (!(named >> i & 1) || applies(&rows[i], options))
            continue;
        char scope[128];
        rule_scope(&rows[i], scope, sizeof scope);
        if (takes(options->rule, &rows[i]))
            return gw_fail(err, GW_ERR_INVALID, "%s does nothing under schedule=%s: it is for %s",
                           rows[i].name, schedule_names[options->hyper.schedule], scope);
        return gw_fail(err, GW_ERR_INVALID, "%s does nothing under rule=%s: it is for %s",
                       rows[i].name, gw_rule_names[options->rule], scope);
    }
    return GW_OK;
}

static gw_status check_async(const gw_options *options, gw_error *err)
{
    if (options->quorum || options->deterministic)
        return gw_fail(err, GW_ERR_INVALID,
                       "mode=async cannot go with %s, since each push is applied as it arrives; "
                       "declare the tensor with %s",
                       options->quorum ? "quorum" : "deterministic=true",
                       options->quorum ? "quorum=0" : "deterministic=false");
    if (gw_two_phases(options, &options->hyper))
        return gw_fail(err, GW_ERR_INVALID,
                       "clip_norm, group and nonfinite=skip cannot go with mode=async, since they "
                       "wait for every trainer; clip or check the gradient before the push");
    return GW_OK;
}

gw_status gw_options_check(const gw_options *options, gw_error *err)
{
    const gw_hyper *hyper = &options->hyper;
    if (gw_schema_check(&gw_options_table, options, err))
        return err->status;
    if (hyper->nesterov && (hyper->momentum == 0 || hyper->dampening != 0))
        return gw_fail(err, GW_ERR_INVALID, "nesterov needs momentum above 0 and dampening=0");
    if (SCHEDULE(hyper->schedule) & DECAYING && hyper->steps <= hyper->warmup)
        return gw_fail(err, GW_ERR_INVALID,
                       "schedule=%s needs steps=N, its whole length, above warmup=%" PRIu64,
                       schedule_names[hyper->schedule], hyper->warmup);
    if (hyper->schedule == GW_SCHEDULE_STEP && !hyper->step_size)
        return gw_fail(err, GW_ERR_INVALID, "schedule=step needs step_size=N, at least 1");
    if (options->nonfinite == GW_NONFINITE_PASS && options->rule != GW_RULE_AVERAGE)
        return gw_fail(
            err, GW_ERR_INVALID,
            "nonfinite=pass is for rule=average: a NaN would stay in the optimizer's state");
    if (options->nonfinite == GW_NONFINITE_PASS && gw_two_phases(options, hyper))
        return gw_fail(err, GW_ERR_INVALID,
                       "nonfinite=pass cannot go with clip_norm or group: a NaN has no norm");
    if (options->mode == GW_MODE_ASYNC && check_async(options, err))
        return err->status;
    if (options->quorum && gw_two_phases(options, hyper))
        return gw_fail(err, GW_ERR_INVALID,
                       "clip_norm, group and nonfinite=skip cannot go with quorum, since they wait "
                       "for every trainer; declare the tensor with quorum=0");
    if (options->deterministic && options->quorum)
        return gw_fail(
            err, GW_ERR_INVALID,
            "deterministic=true cannot go with quorum, which lets timing choose who counts");
    return GW_OK;
}

gw_status gw_options_check_state(const gw_options *declared, const gw_options *changed,
                                 gw_error *err)
{
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++) {
        const gw_state_info *state = gw_state_in_use(changed, plane);
        if (state && !gw_state_in_use(declared, plane))
            return gw_fail(err, GW_ERR_INVALID, "it has no %s; declare it with %s above 0",
                           state->name, row_of(state->only_with)->name);
    }
    return GW_OK;
}

static gw_status refuse_for_tables(uint32_t rule, gw_error *err)
{
    const char *names[GW_RULE_COUNT + 1] = {0};
    char choices[256];
    for (uint32_t other = 0, count = 0; other < GW_RULE_COUNT; other++)
        if (gw_rules[other].tables)
            names[count++] = gw_rule_names[other];
    gw_setting_accepts(&(gw_setting){.type = GW_TYPE_CHOICE, .choices = names}, choices,
                       sizeof choices);
    return gw_fail(err, GW_ERR_INVALID, "a table cannot have rule=%s; take %s", gw_rule_names[rule],
                   choices);
}

gw_status gw_options_check_kind(const gw_options *options, bool sparse, gw_error *err)
{
    if (sparse && !gw_rules[options->rule].tables)
        return refuse_for_tables(options->rule, err);
    if (sparse && options->mode == GW_MODE_ROUNDS)
        return gw_fail(err, GW_ERR_INVALID,
                       "a table cannot have mode=rounds; use a dense tensor, or start the job with "
                       "mode=sync or mode=async");
    gw_row_set wrong =
        gw_options_chosen(options) & gw_schema_flagged(&gw_options_table, sparse ? DENSE : TABLES);
    char list[GW_OPTIONS_TEXT];
    if (!wrong)
        return GW_OK;
    gw_options_list(options, wrong, list, sizeof list);
    return gw_fail(err, GW_ERR_INVALID, "%s is for %s", list,
                   sparse ? "dense tensors, not for tables" : "tables, not for dense tensors");
}

/* ---- Reading, comparing and writing ---- */

gw_status gw_options_read(const char *text, gw_rule rule, gw_options *options, gw_row_set *named,
                          gw_error *err)
{
    gw_options given = *gw_options_defaults(rule);
    *named = 0;
    if (gw_schema_parse_typed(&gw_options_table, &given, text, named, err))
        return err->status;
    *options = *gw_options_defaults(given.rule);
    gw_options_copy(options, &given, *named);
    if (check_named(options, *named, err))
        return err->status;
    return gw_options_check(options, err);
}

gw_status gw_options_parse(const char *text, gw_options *options, gw_error *err)
{
    gw_row_set named;
    return gw_options_read(text, GW_RULE_SGD, options, &named, err);
}

gw_status gw_options_change(const char *text, gw_options *options, gw_row_set *named, gw_error *err)
{
    gw_options changed = *options;
    gw_row_set given = 0;
    if (gw_schema_parse_typed(&gw_options_table, &changed, text, &given, err))
        return err->status;
    gw_row_set fixed = gw_options_diff(options, &changed) & ~gw_options_tunable();
    if (fixed)
        return gw_fail(err, GW_ERR_INVALID, "%s is fixed when the tensor is declared",
                       rows[__builtin_ctzll((uint64_t)fixed)].name);
    if (check_named(&changed, given, err) || gw_options_check(&changed, err))
        return err->status;
    *options = changed;
    *named |= given & gw_options_tunable();
    return GW_OK;
}

uint64_t gw_default_seed(const char *name)
{
    uint32_t crc = UINT32_MAX;
    for (; *name; name++) {
        crc ^= (uint8_t)*name;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

gw_row_set gw_options_tunable(void)
{
    return (((gw_row_set)1 << GW_LENGTH(rows)) - 1) & ~gw_schema_flagged(&gw_options_table, FIXED);
}

gw_row_set gw_options_procedural(void)
{
    return gw_schema_flagged(&gw_options_table, PROCEDURAL);
}

gw_row_set gw_options_chosen(const gw_options *options)
{
    return gw_options_diff(options, gw_options_defaults(options->rule)) | 1;
}

gw_row_set gw_options_diff(const gw_options *a, const gw_options *b)
{
    return gw_schema_diff(&gw_options_table, a, b);
}

void gw_options_copy(gw_options *to, const gw_options *from, gw_row_set which)
{
    gw_schema_copy(&gw_options_table, to, from, which);
}

void gw_options_list(const gw_options *options, gw_row_set which, char *out, size_t size)
{
    gw_schema_format(&gw_options_table, options, which, out, size);
}

void gw_options_format(const gw_options *options, char out[GW_OPTIONS_TEXT])
{
    gw_row_set which = 0;
    for (size_t i = 0; i < GW_LENGTH(rows); i++)
        which |= (gw_row_set)applies(&rows[i], options) << i;
    which &= gw_options_chosen(options) | ~gw_schema_flagged(&gw_options_table, RARE);
    gw_options_list(options, which, out, GW_OPTIONS_TEXT);
}
