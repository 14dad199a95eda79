/*
 * `kernels_test [NAME]` holds one set of kernels (scalar by default) to the scalar bits, at odd
 * lengths and alignments, in place and not, with sums split and whole.
 *
 * It prints a digest of the outputs, which is the same for every set on every processor.
 */
#include <inttypes.h>
#include <math.h>

#include "common/math/finite.h"
#include "tests/unit/check.h"
#include "tests/unit/kernels_cases.h"

enum { GUARD = 64, GUARD_BYTE = 0xa5, MAX_SUMMANDS = 19, HALVES = 1 << 16 };

static const size_t lengths[] = {0, 1, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 201, 1031};

static const gw_kernels *scalar, *tested;
static uint64_t digest;
static char context[128];

/* Elements at a random alignment, between guard bytes. All zeros stands for no array. */
typedef struct array {
    gw_dtype dtype;
    size_t count, size;
    unsigned char *base;
    void *data;
} array;

typedef struct operands {
    array partial;
    array data[MAX_SUMMANDS];
    gw_summand summands[MAX_SUMMANDS];
    gw_sum sum;
} operands;

static array array_create(gw_dtype dtype, size_t count)
{
    size_t lead = GUARD + random_bits() % 32 * gw_dtype_size(dtype);
    array a = {.dtype = dtype, .count = count, .size = count * gw_dtype_size(dtype)};
    a.base = malloc(lead + a.size + GUARD);
    CHECK(a.base);
    memset(a.base, GUARD_BYTE, lead + a.size + GUARD);
    a.data = a.base + lead;
    return a;
}

static void array_destroy(array a)
{
    const unsigned char *data = a.data;
    for (int i = 0; data && i < GUARD; i++)
        CHECK_THAT(data[-1 - i] == GUARD_BYTE && data[a.size + i] == GUARD_BYTE, "%s", context);
    free(a.base);
}

static array array_copy(array a)
{
    array copy = array_create(a.dtype, a.count);
    memcpy(copy.data, a.data, a.size);
    return copy;
}

static uint32_t bits_at(array a, size_t i)
{
    return a.dtype == GW_F32 ? gw_float_bits(((float *)a.data)[i]) : ((uint16_t *)a.data)[i];
}

static void check_same(array found, array expected)
{
    for (size_t i = 0; i < expected.count; i++) {
        CHECK_THAT(bits_at(found, i) == bits_at(expected, i), "%s: element %zu is %#x, not %#x",
                   context, i, bits_at(found, i), bits_at(expected, i));
        digest = (digest ^ digest >> 32 ^ bits_at(found, i)) * 0x9e3779b97f4a7c15u;
    }
}

/* Zeros, subnormals, the largest values, infinities and NaNs of both kinds, or any bits at all. */
static void set_special(array a, size_t i)
{
    static const uint32_t specials[GW_DTYPE_COUNT][8] = {
        [GW_F32] = {0, 1, 0x007fffff, 0x00800000, 0x7f7fffff, 0x7f800000, 0x7f800001, 0x7fc12345},
        [GW_F16] = {0, 1, 0x03ff, 0x0400, 0x7bff, 0x7c00, 0x7c01, 0x7e45},
        [GW_BF16] = {0, 1, 0x007f, 0x0080, 0x7f7f, 0x7f80, 0x7f81, 0x7fc5},
    };
    uint32_t choice = random_bits() % 12;
    uint32_t bits = choice < 8 ? specials[a.dtype][choice] : random_bits();
    uint32_t sign = random_bits() & 1;
    if (a.dtype == GW_F32)
        ((float *)a.data)[i] = gw_bits_float(bits ^ sign << 31);
    else
        ((uint16_t *)a.data)[i] = (uint16_t)(bits ^ sign << 15);
}

/* Some columns are special or tiny in every array, so that such values meet each other. */
static array array_random(gw_dtype dtype, size_t count, bool positive)
{
    static const float scales[] = {1, 1, 0x1p-16f, 1, 60000, 1, 0x1p-128f};
    array a = array_create(dtype, count);
    for (size_t i = 0; i < count; i++) {
        float value = random_unit() * scales[i % 7];
        gw_element_set(dtype, a.data, i, positive ? fabsf(value) : value);
        if (i % 5 == 4 && random_bits() % 2)
            set_special(a, i);
    }
    return a;
}

static float random_weight(void)
{
    static const float weights[] = {1, 1, 2, 0.25f, 3, 7, 0.1f, 1000};
    return weights[random_bits() % 8];
}

static void operands_create(operands *x, gw_dtype dtype, size_t count)
{
    size_t summands = random_bits() % 8 ? random_bits() % 4 : MAX_SUMMANDS;
    *x = (operands){0};
    if (summands == 0 || random_bits() % 2)
        x->partial = array_random(GW_F32, count, false);
    for (size_t i = 0; i < summands; i++) {
        x->data[i] = array_random(dtype, count, false);
        x->summands[i] = (gw_summand){x->data[i].data, random_weight()};
    }
    x->sum = (gw_sum){count, dtype, x->partial.data, x->summands, summands};
}

static void operands_destroy(operands *x)
{
    array_destroy(x->partial);
    for (size_t i = 0; i < MAX_SUMMANDS; i++)
        array_destroy(x->data[i]);
}

/* Moves a random number of summands into `partial`, in two calls, and returns what is left. */
static gw_sum split(gw_sum sum, float *partial)
{
    for (int call = 0; call < 2; call++) {
        gw_sum head = sum;
        head.summand_count = sum.summand_count ? 1 + random_bits() % sum.summand_count : 0;
        tested->accumulate(&head, partial);
        sum.partial = partial;
        sum.summands += head.summand_count;
        sum.summand_count -= head.summand_count;
    }
    return sum;
}

static array sum_by_definition(const gw_sum *sum)
{
    array out = array_create(GW_F32, sum->count);
    for (size_t i = 0; i < sum->count; i++) {
        float total = sum->partial ? sum->partial[i] : -0.0f; /* -0 + x is x, for either zero too */
        for (size_t t = 0; t < sum->summand_count; t++) {
            volatile float product =
                gw_element_get(sum->dtype, sum->summands[t].data, i) * sum->summands[t].weight;
            total += product;
        }
        gw_element_set(GW_F32, out.data, i, isnan(total) ? gw_bits_float(UINT32_MAX) : total);
    }
    return out;
}

static void test_accumulate(const gw_sum *sum)
{
    array expected = sum_by_definition(sum);
    array whole = array_create(GW_F32, sum->count);
    tested->accumulate(sum, whole.data);
    check_same(whole, expected);

    array pieces = array_create(GW_F32, sum->count);
    gw_sum rest = split(*sum, pieces.data);
    tested->accumulate(&rest, pieces.data);
    check_same(pieces, expected);
    array_destroy(expected);
    array_destroy(whole);
    array_destroy(pieces);
}

/* Updates a copy of `before`, or from a copy into fresh arrays. Returns what overflowed. */
static uint32_t apply(const gw_kernels *kernels, const gw_sum *sum, gw_update update, bool in_place,
                      const array *before, array *after)
{
    array in[GW_PLANE_COUNT] = {0};
    for (int p = 0; p < GW_PLANE_COUNT; p++) {
        if (!before[p].data)
            continue;
        in[p] = array_copy(before[p]);
        after[p] = in_place ? in[p] : array_create(in[p].dtype, in[p].count);
        update.in[p] = update.options->rule == GW_RULE_AVERAGE ? NULL : in[p].data;
        update.out[p] = after[p].data;
    }
    uint32_t overflowed = kernels->update(sum, &update);
    for (int p = 0; p < GW_PLANE_COUNT && !in_place; p++) {
        check_same(in[p], before[p]);
        array_destroy(in[p]);
    }
    return overflowed;
}

static void check_update(const gw_sum *sum, gw_update update, bool in_place, const array *before,
                         const array *expected, uint32_t overflowed)
{
    array found[GW_PLANE_COUNT] = {0};
    CHECK_THAT(apply(tested, sum, update, in_place, before, found) == overflowed, "%s", context);
    for (int p = 0; p < GW_PLANE_COUNT; p++) {
        check_same(found[p], expected[p]);
        array_destroy(found[p]);
    }
}

static void test_update(const gw_sum *sum, gw_options options)
{
    array before[GW_PLANE_COUNT] = {0}, expected[GW_PLANE_COUNT] = {0};
    for (int p = 0; p < GW_PLANE_COUNT; p++) {
        const gw_state_info *state = gw_state_in_use(&options, p);
        bool squares = state && (strstr(state->name, "sq") || strcmp(state->name, "sum") == 0);
        if (has_plane(&options, sum->dtype, p))
            before[p] =
                array_random(p == GW_PLANE_VALUES ? sum->dtype : GW_F32, sum->count, squares);
    }
    if (random_bits() % 4 == 0)
        options.hyper.momentum = 0;
    gw_update update = {.options = &options, .step = 25, .weight = random_weight()};
    update.updates = random_bits() % 3 * 7;
    uint32_t overflowed = apply(scalar, sum, update, true, before, expected);

    array partial = array_create(GW_F32, sum->count);
    gw_sum rest = split(*sum, partial.data);
    check_update(sum, update, true, before, expected, overflowed);
    check_update(sum, update, false, before, expected, overflowed);
    check_update(&rest, update, true, before, expected, overflowed);

    array_destroy(partial);
    for (int p = 0; p < GW_PLANE_COUNT; p++) {
        array_destroy(before[p]);
        array_destroy(expected[p]);
    }
}

/* Widens or narrows `from`, and destroys it. */
static void test_convert(array from, gw_dtype dtype)
{
    array expected = array_create(dtype, from.count);
    array found = array_create(dtype, from.count);
    bool overflows = false;
    for (size_t i = 0; i < from.count; i++) {
        float x = gw_element_get(from.dtype, from.data, i);
        gw_element_set(dtype, expected.data, i, x);
        overflows |= isfinite(x) && isinf(gw_element_get(dtype, expected.data, i));
    }
    if (dtype == GW_F32) {
        tested->widen(from.dtype, from.data, found.data, from.count);
        check_same(found, expected);
        memset(found.data, 0, found.size);
    }
    if (from.dtype == GW_F32) {
        CHECK_THAT(tested->narrow(dtype, from.data, found.data, from.count) == overflows, "%s",
                   context);
        check_same(found, expected);
    }
    array_destroy(from);
    array_destroy(expected);
    array_destroy(found);
}

/* Every 16-bit value, and every upper half of a float with lower halves around each tie. */
static void test_every_conversion(gw_dtype dtype)
{
    static const uint32_t lows[] = {0,      1,      0x0fff, 0x1000, 0x1001,
                                    0x3000, 0x7fff, 0x8000, 0x8001, 0xffff};
    snprintf(context, sizeof context, "every %s conversion", gw_dtype_name(dtype));
    array halves = array_create(dtype, HALVES);
    for (uint32_t i = 0; i < HALVES; i++)
        ((uint16_t *)halves.data)[i] = (uint16_t)i;
    test_convert(halves, GW_F32);

    for (size_t low = 0; low < sizeof lows / sizeof *lows; low++) {
        array floats = array_create(GW_F32, HALVES);
        for (uint32_t i = 0; i < HALVES; i++)
            gw_element_set(GW_F32, floats.data, i, gw_bits_float(i << 16 | lows[low]));
        test_convert(floats, dtype);
    }
}

/*
 * One element overflows, at each index in turn, beside a mask of -inf. With lr=1, a gradient of
 * `grad` takes a value of `value` out of range in the planes `wanted`.
 */
static void check_overflow(gw_dtype dtype, size_t count, gw_rule rule, float value, float grad,
                           uint32_t wanted)
{
    gw_options options = {.rule = rule,
                          .hyper = {.lr = 1, .alpha = 0.99, .betas = {0.9, 0.999}, .eps = 1e-8}};
    array planes[GW_PLANE_COUNT] = {0}, grads = array_create(GW_F32, count);
    gw_sum sum = {.count = count, .dtype = dtype, .partial = grads.data};
    gw_update update = {.options = &options, .weight = 1};
    for (int p = 0; p < GW_PLANE_COUNT; p++) {
        if (has_plane(&options, dtype, p))
            planes[p] = array_create(p == GW_PLANE_VALUES ? dtype : GW_F32, count);
        update.in[p] = update.out[p] = planes[p].data;
    }
    for (size_t at = 0; at < count; at += 1 + at / 40) {
        memset(grads.data, 0, grads.size);
        for (int p = 0; p < GW_PLANE_COUNT; p++)
            for (size_t i = 0; planes[p].data && i < count; i++)
                gw_element_set(planes[p].dtype, planes[p].data, i,
                               p > GW_PLANE_MASTER ? 0
                               : i == at           ? value
                               : i % 5             ? 1
                                                   : -INFINITY);
        update.overflowed = 0;
        CHECK_THAT(!tested->update(&sum, &update), "%s: a mask is no overflow", context);
        gw_element_set(GW_F32, grads.data, at, grad);
        update.overflowed = tested->update(&sum, &update);
        CHECK_THAT(update.overflowed == wanted, "%s, at %zu: %x", context, at, update.overflowed);
        memset(grads.data, 0, grads.size);
        CHECK_THAT(tested->update(&sum, &update) == (rule == GW_RULE_AVERAGE ? 0 : wanted),
                   "%s: only a new mean heals it", context);
    }
    array_destroy(grads);
    for (int p = 0; p < GW_PLANE_COUNT; p++)
        array_destroy(planes[p]);
}

static void test_overflows(gw_dtype dtype, size_t count)
{
    enum { VALUES = 1 << GW_PLANE_VALUES, MASTER = 1 << GW_PLANE_MASTER };
    float edge = gw_bits_float(gw_overflow_bits(dtype));
    check_overflow(dtype, count, GW_RULE_AVERAGE, 0, edge, VALUES);
    check_overflow(dtype, count, GW_RULE_AVERAGE, 0, nextafterf(edge, 0), 0);
    check_overflow(dtype, count, GW_RULE_SGD, 0, edge, VALUES);
    check_overflow(dtype, count, GW_RULE_SGD, 0, INFINITY, VALUES | (dtype == GW_F32 ? 0 : MASTER));
    check_overflow(dtype, count, GW_RULE_ADAM, 1, 1e30f, 1 << GW_PLANE_STATE1);
    check_overflow(dtype, count, GW_RULE_ADAGRAD, 1, 1e30f, 1 << GW_PLANE_STATE0);
    check_overflow(dtype, count, GW_RULE_RMSPROP, 1, 1e30f, 1 << GW_PLANE_STATE0);
    check_overflow(dtype, count, GW_RULE_LION, 1, INFINITY, 1 << GW_PLANE_STATE0);
}

static void test_squares(size_t count)
{
    array a = array_create(GW_F32, count);
    double plain = 0;
    for (size_t i = 0; i < count; i++) {
        float value = (float)(i * 7919 % 1009) / 333 - 1;
        gw_element_set(GW_F32, a.data, i, value);
        plain += (double)value * value;
    }
    double sum = tested->squares(a.data, count);
    CHECK_THAT(sum == gw_kernels_find("scalar")->squares(a.data, count), "%s", context);
    CHECK_THAT(fabs(sum - plain) <= 1e-12 * plain, "%s", context);
    array_destroy(a);
}

static void test_length(gw_dtype dtype, size_t count)
{
    for (size_t i = 0; i < CASES; i++) {
        snprintf(context, sizeof context, "%zu of %s, case %zu", count, gw_dtype_name(dtype), i);
        operands x;
        operands_create(&x, dtype, count);
        test_accumulate(&x.sum);
        test_update(&x.sum, cases[i]);
        operands_destroy(&x);
    }
    snprintf(context, sizeof context, "%zu of %s", count, gw_dtype_name(dtype));
    test_convert(array_random(dtype, count, false), GW_F32);
    test_convert(array_random(GW_F32, count, false), dtype);
    test_overflows(dtype, count);
    test_squares(count);
}

static void test_choice(void)
{
    static const char *const best_first[] = {"avx512", "avx2", "neon", "scalar"};
    const gw_kernels *best = NULL;
    for (int i = 0; i < 4 && !best; i++)
        best = gw_kernels_find(best_first[i]);
    CHECK(best && gw_kernels_find("auto") == best);
    CHECK(!gw_kernels_find("avx") && !gw_kernels_find(""));
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "scalar";
    scalar = gw_kernels_find("scalar");
    tested = gw_kernels_find(name);
    if (!tested) {
        printf("not run: this processor has no %s\n", name);
        return EXIT_SKIP;
    }
    CHECK(strcmp(tested->name, name) == 0);

    test_choice();
    for (int dtype = 0; dtype < GW_DTYPE_COUNT; dtype++)
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
            test_length(dtype, lengths[i]);
    test_every_conversion(GW_F16);
    test_every_conversion(GW_BF16);
    printf("digest %016" PRIx64 "\n", digest);
    return 0;
}
