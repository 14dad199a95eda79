/* What follows from the description of the rules: settings, state arrays and the wire. */
#include "common/config/options.h"
#include "common/config/rules.h"
#include "tests/unit/check.h"

static gw_error err;

static gw_options parsed(const char *text)
{
    gw_options options;
    CHECK_THAT(!gw_options_parse(text, &options, &err), "%s: %s", text, err.text);
    return options;
}

static void check_refused(gw_status status, const char *words)
{
    CHECK_THAT(status == GW_ERR_INVALID && strstr(err.text, words), "%s", err.text);
}

static void each_rule_has_its_own_defaults_and_settings(void)
{
    gw_options rmsprop = parsed("rule=rmsprop"), lion = parsed("rule=lion"), other;
    CHECK(rmsprop.hyper.lr == 0.01 && rmsprop.hyper.alpha == 0.99 && rmsprop.hyper.eps == 1e-8);
    CHECK(lion.hyper.lr == 1e-4 && lion.hyper.betas[0] == 0.9 && lion.hyper.betas[1] == 0.99);
    check_refused(gw_options_parse("rule=lion eps=1", &other, &err),
                  "eps does nothing under rule=lion: it is for rule=adam, adamw, adagrad, rmsprop");
    check_refused(gw_options_parse("alpha=0.5", &other, &err), "it is for rule=rmsprop");
    check_refused(gw_options_parse("rule=rmsprop momentum=0.5 nesterov=true", &other, &err),
                  "it is for rule=sgd");
    check_refused(gw_options_change("centered=true", &rmsprop, &(gw_row_set){0}, &err), "fixed");
    check_refused(gw_options_check_kind(&lion, true, &err),
                  "a table cannot have rule=lion; take sgd, adam or adagrad");
}

static void state_follows_the_declaration(void)
{
    gw_spec spec = {.options = parsed("rule=rmsprop centered=true")};
    CHECK(!strcmp(gw_plane_name(&spec, GW_PLANE_STATE0), "square_avg"));
    CHECK(!gw_plane_name(&spec, GW_PLANE_STATE1));
    CHECK(!strcmp(gw_plane_name(&spec, GW_PLANE_STATE2), "grad_avg"));

    gw_options with = parsed("rule=rmsprop centered=true momentum=0.5");
    CHECK(!gw_options_check_state(&with, &spec.options, &err));
    check_refused(gw_options_check_state(&spec.options, &with, &err),
                  "no momentum_buffer; declare it with momentum above 0");
}

static bool decodes(const gw_buf *bytes, gw_options *options)
{
    gw_codec in = gw_reader(gw_buf_bytes(bytes));
    memset(options, 0xff, sizeof *options);
    gw_code_options(&in, options);
    return !in.failed && !in.left;
}

static gw_buf encoded(gw_options options)
{
    gw_buf bytes = {0};
    gw_codec out = gw_writer(&bytes);
    gw_code_options(&out, &options);
    return bytes;
}

static void every_setting_of_every_rule_travels_and_is_compared(void)
{
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        for (size_t i = 1; i < gw_options_table.count; i++) { /* row 0 is the rule */
            const gw_setting *row = &gw_options_table.rows[i];
            gw_options sent = *gw_options_defaults(rule), received;
            ((char *)&sent)[row->offset] ^= 1;
            gw_buf bytes = encoded(sent);
            CHECK_THAT(decodes(&bytes, &received) && !gw_options_diff(&sent, &received), "%s",
                       row->name);
            bool tunable = gw_options_tunable() & gw_schema_bit(&gw_options_table, row);
            CHECK_THAT(gw_hyper_equal(&sent.hyper, &gw_options_defaults(rule)->hyper) != tunable,
                       "%s", row->name);
            gw_buf_free(&bytes);
        }
    }
}

/* These bytes must stay as they are when a rule or a setting joins rules.def. */
static void the_wire_has_only_what_a_tensor_uses(void)
{
    static const uint8_t expected[] = {
        0, 0, 0, 0, 0,   0,   0,    0,    /* no fixed setting */
        4, 0, 0, 0, 's', 'g', 'd',  0,    /* the rule */
        1, 8, 0, 0, 0,   0,   0,    0,    /* lr and momentum */
        0, 0, 0, 0, 0,   0,   0,    0x40, /* 2 */
        0, 0, 0, 0, 0,   0,   0xe0, 0x3f, /* 0.5 */
    };
    gw_options received;
    gw_buf bytes = encoded(parsed("rule=sgd lr=2 momentum=0.5"));
    CHECK(bytes.size == sizeof expected && !memcmp(bytes.data, expected, sizeof expected));

    static const struct {
        size_t at;
        uint8_t byte;
    } damage[] = {{7, 0x40}, {23, 0x40}, {12, 'x'}}; /* an unknown setting of each kind, and rule */
    for (size_t i = 0; i < sizeof damage / sizeof *damage; i++) {
        memcpy(bytes.data, expected, sizeof expected);
        bytes.data[damage[i].at] = damage[i].byte;
        CHECK(!decodes(&bytes, &received));
    }
    gw_buf_free(&bytes);
}

static void settings_that_a_message_leaves_unset_take_no_room(void)
{
    gw_options unset = {.sparse.seed = 7}, received;
    gw_buf bytes = encoded(unset);
    CHECK(bytes.size == 32); /* two masks, the seed and the rule */
    CHECK(decodes(&bytes, &received) && !gw_options_diff(&unset, &received));
    gw_buf_free(&bytes);
}

int main(void)
{
    settings_that_a_message_leaves_unset_take_no_room();
    each_rule_has_its_own_defaults_and_settings();
    state_follows_the_declaration();
    every_setting_of_every_rule_travels_and_is_compared();
    the_wire_has_only_what_a_tensor_uses();
    return 0;
}
