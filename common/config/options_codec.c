/*
 * A tensor's settings on the wire: a 64-bit mask of those that differ from their defaults, and then
 * their values. The settings of rules.def have the last bits, so one that is added there changes no
 * byte of a job that does not use it. For the same reason, a struct that its message leaves unset
 * is compared with zeros, which the mask's top bit says.
 */
#include <pthread.h>

#include "common/config/options.h"
#include "common/config/rules.h"
#include "common/config/schema_value.h"

#define UNSET (UINT64_C(1) << 63)

typedef struct field {
    uint16_t offset, size;
    bool is_bool;
} field;

/* Settings that travel together. Offsets count from the start of their struct. */
typedef struct layout {
    const char *defaults;
    size_t never_zero; /* the offset of 8 bytes that are 0 only while the struct is unset */
    field fields[GW_MAX_OPTIONS];
    unsigned count;
} layout;

static layout fixed = {.never_zero = offsetof(gw_options, sparse.admit_after)};
static layout tunable = {.never_zero = offsetof(gw_hyper, eps)};
static const gw_options zeros;

static void add_rows(layout *to, gw_row_set which, size_t start)
{
    for (size_t i = 0; i < gw_options_table.count; i++) {
        const gw_setting *row = &gw_options_table.rows[i];
        if (which >> i & 1)
            to->fields[to->count++] =
                (field){(uint16_t)(row->offset - start), (uint16_t)gw_setting_size(row),
                        row->type == GW_TYPE_BOOL};
    }
}

static void lay_out(layout *to, gw_row_set which, size_t start)
{
    to->defaults = (const char *)gw_options_defaults(GW_RULE_AVERAGE) + start;
    add_rows(to, which & ~gw_options_of_some_rules(), start);
    add_rows(to, which & gw_options_of_some_rules(), start);
}

static void lay_out_both(void)
{
    gw_row_set rule = gw_schema_bit(&gw_options_table, gw_schema_find(&gw_options_table, "rule"));
    lay_out(&fixed, ~gw_options_tunable() & ~rule, 0);
    lay_out(&tunable, gw_options_tunable(), offsetof(gw_options, hyper));
}

static bool is_unset(const layout *of, const char *values)
{
    return memcmp(values + of->never_zero, &(uint64_t){0}, sizeof(uint64_t)) == 0;
}

static bool differs(const field *f, const char *values, const char *base)
{
    return memcmp(values + f->offset, base + f->offset, f->size) != 0;
}

static uint64_t mask_of(const layout *of, const char *values)
{
    uint64_t mask = is_unset(of, values) ? UNSET : 0;
    const char *base = mask ? (const char *)&zeros : of->defaults;
    for (unsigned i = 0; i < of->count; i++)
        mask |= (uint64_t)differs(&of->fields[i], values, base) << i;
    return mask;
}

/* `values` has `size` bytes. A reader takes only what a writer would have written. */
static void code_fields(gw_codec *c, const layout *of, void *values, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, lay_out_both);
    uint64_t mask = c->out ? mask_of(of, values) : 0;
    GW_CODE(c, mask);
    const char *base = mask & UNSET ? (const char *)&zeros : of->defaults;
    if (!c->out)
        memcpy(values, base, size);
    for (uint64_t left = mask & ~UNSET; left && !c->failed; left &= left - 1) {
        const field *f = &of->fields[__builtin_ctzll(left)];
        void *value = (char *)values + f->offset;
        if (f->is_bool)
            gw_code_bool(c, value);
        else if (f->size) /* a bit past the last setting has an empty field, which cannot differ */
            gw_code_raw(c, value, f->size);
        gw_code_require(c, differs(f, values, base));
    }
    gw_code_require(c, is_unset(of, values) == (mask >= UNSET));
}

void gw_code_hyper(gw_codec *c, gw_hyper *hyper)
{
    code_fields(c, &tunable, hyper, sizeof *hyper);
}

/* The rule travels by name, since adding an optimizer changes the number of `average`. */
static void code_rule(gw_codec *c, uint32_t *rule)
{
    const char *name = c->out && *rule < GW_RULE_COUNT ? gw_rule_names[*rule] : NULL;
    gw_code_text(c, &name);
    if (c->out)
        return;
    uint32_t found = 0;
    while (found < GW_RULE_COUNT && !c->failed && strcmp(name, gw_rule_names[found]) != 0)
        found++;
    gw_code_require(c, found < GW_RULE_COUNT);
    *rule = c->failed ? 0 : found;
}

void gw_code_options(gw_codec *c, gw_options *options)
{
    code_fields(c, &fixed, options, sizeof *options);
    code_rule(c, &options->rule);
    gw_code_hyper(c, &options->hyper);
}
