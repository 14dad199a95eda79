/* The name, default, limits and help of every setting of a tensor. */
#include "common/config/options_table.h"

#include "common/base/list.h"
#include "common/config/rules.h"

const char *const gw_schedule_names[] = {"constant", "step", "linear", "poly", "cosine", NULL};
static const char *const nonfinite_names[] = {"error", "pass", "skip", NULL};
static const char *const wire_names[] = {"native", "fp16", "bf16", NULL};
static const char *const init_names[] = {"normal", "uniform", "zeros", NULL};
static const char *const compress_names[] = {"none", "int8", NULL};
const char *const gw_mode_names[] = {"sync", "async", "rounds", NULL};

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
          .choices = gw_schedule_names),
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
        "Round the gradients and pulled values of an fp32 tensor to this type on their way. "
        "Initial values, state and checkpoints stay fp32. For host memory only.",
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
