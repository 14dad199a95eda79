#include "common/config/spec.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/conflicts.h"
#include "common/config/options.h"
#include "common/config/rules.h"

static uint64_t count_elements(const gw_spec *spec)
{
    uint64_t elements = 1;
    for (uint32_t i = 0; i < spec->ndim; i++)
        if (__builtin_mul_overflow(elements, spec->shape[i], &elements))
            elements = UINT64_MAX;
    return elements;
}

uint64_t gw_spec_elements(const gw_spec *spec)
{
    unsigned bits = gw_dtype_bits(spec->dtype);
    return bits < 8 ? count_elements(spec) * bits / 8 : count_elements(spec);
}

void gw_spec_set_stored(gw_spec *spec)
{
    gw_error ignored;
    spec->stored = true;
    gw_options_parse("rule=average", &spec->options, &ignored);
}

const char *gw_plane_name(const gw_spec *spec, gw_plane plane)
{
    const gw_options *options = &spec->options;
    if (spec->sparse)
        return NULL;
    if (plane == GW_PLANE_VALUES)
        return "values";
    if (options->rule == GW_RULE_AVERAGE || plane >= GW_PLANE_COUNT)
        return NULL;
    if (plane == GW_PLANE_MASTER)
        return spec->dtype == GW_F32 ? NULL : "master";
    const gw_state_info *state = gw_state_in_use(options, plane);
    return state ? state->name : NULL;
}

gw_status gw_name_check(const char *name, gw_error *err)
{
    if (!name || !*name)
        return gw_fail(err, GW_ERR_INVALID, "a tensor needs a name");
    if (strnlen(name, GW_MAX_NAME + 1) > GW_MAX_NAME)
        return gw_fail(err, GW_ERR_LIMIT, "a tensor's name may have at most %d bytes", GW_MAX_NAME);
    if (!gw_utf8_valid(name))
        return gw_fail(err, GW_ERR_INVALID, "a tensor's name must be UTF-8");
    return GW_OK;
}

static gw_status check_type(const gw_spec *spec, gw_error *err)
{
    if (spec->stored &&
        (spec->dtype >= GW_UNKNOWN_DTYPE || spec->sparse || spec->options.rule != GW_RULE_AVERAGE))
        return gw_fail(err, GW_ERR_INVALID, "a stored array is dense, and has a safetensors type");
    if (spec->dtype > GW_I64 && !spec->stored)
        return gw_fail(err, GW_ERR_INVALID,
                       "type %" PRIu32 " is not GW_F32, GW_F16 or GW_BF16, nor GW_I64",
                       spec->dtype);
    return GW_OK;
}

gw_status gw_spec_check(const gw_spec *spec, gw_error *err)
{
    if (gw_name_check(spec->name, err) || check_type(spec, err))
        return err->status;
    if (spec->ndim > GW_MAX_DIMS)
        return gw_fail(err, GW_ERR_LIMIT, "a tensor may have at most %d dimensions", GW_MAX_DIMS);
    bool too_long = count_elements(spec) > GW_MAX_ELEMENTS;
    for (uint32_t i = 0; i < spec->ndim; i++)
        too_long |= spec->shape[i] > GW_MAX_ELEMENTS;
    if (too_long)
        return gw_fail(err, GW_ERR_LIMIT, "a tensor may have at most 2^40 elements");
    if (count_elements(spec) * gw_dtype_bits(spec->dtype) % 8)
        return gw_fail(err, GW_ERR_INVALID,
                       "its elements of %s do not fill a whole number of bytes",
                       gw_dtype_name(spec->dtype));
    if (spec->sparse && (spec->dtype != GW_F32 || spec->ndim != 1 || !spec->shape[0] ||
                         spec->shape[0] > GW_MAX_WIDTH))
        return gw_fail(err, GW_ERR_INVALID, "a table's rows have 1 to %d floats", GW_MAX_WIDTH);
    if (gw_options_check(&spec->options, err) ||
        gw_conflicts_check(gw_features_of_spec(spec), GW_CHECK_SPEC, err))
        return err->status;
    return gw_options_check_kind(&spec->options, spec->sparse, err);
}

void gw_spec_describe_layout(const gw_spec *spec, char *out, size_t size)
{
    *out = '\0';
    gw_append(out, size, "%s%s [", spec->sparse ? "a table of " : "", gw_dtype_name(spec->dtype));
    for (uint32_t i = 0; i < spec->ndim; i++)
        gw_append(out, size, "%s%" PRIu64, i ? ", " : "", spec->shape[i]);
    gw_append(out, size, "]");
}

void gw_spec_describe(const gw_spec *spec, char *out, size_t size)
{
    char settings[GW_OPTIONS_TEXT];
    gw_options_list(&spec->options, gw_options_chosen(&spec->options), settings, sizeof settings);
    gw_spec_describe_layout(spec, out, size);
    gw_append(out, size, " %s", spec->stored ? "stored" : settings);
}

bool gw_spec_converts(const gw_spec *a, const gw_spec *b)
{
    bool floats = gw_dtype_is_float(a->dtype) && gw_dtype_is_float(b->dtype);
    return a->sparse == b->sparse && (floats || a->dtype == b->dtype) && a->ndim == b->ndim &&
           memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape) == 0;
}

static bool name_starts_with(const gw_spec *spec, const char *prefix)
{
    return strncmp(spec->name, prefix, strlen(prefix)) == 0;
}

bool gw_spec_is_bookkeeping(const gw_spec *spec)
{
    return name_starts_with(spec, ".gradwire.");
}

bool gw_spec_is_scratch(const gw_spec *spec)
{
    return name_starts_with(spec, ".gradwire.scratch.");
}
