/*
 * Text as a tensor's settings, as a job's and as an address: what parses must print and parse back
 * the same. Text after a NUL is a gw_set() on the tensor.
 */
#include "common/config/options.h"
#include "common/config/settings.h"
#include "common/config/spec.h"
#include "common/os/net.h"
#include "tests/fuzz/fuzz.h"

static gw_error err;

static void check_options_print(const gw_options *options)
{
    char text[GW_OPTIONS_TEXT], again[GW_OPTIONS_TEXT];
    gw_options parsed;
    gw_options_format(options, text);
    CHECK_THAT(gw_options_parse(text, &parsed, &err) == GW_OK, "%s: %s", text, err.text);
    gw_options_format(&parsed, again);
    CHECK_THAT(strcmp(text, again) == 0, "%s became %s", text, again);
}

static void change_options(const gw_options *options, const char *text)
{
    gw_options changed = *options;
    gw_row_set named = 0;
    if (gw_options_change(text, &changed, &named, &err) == GW_OK)
        check_options_print(&changed);
    else
        CHECK(named == 0);
    CHECK((gw_options_diff(options, &changed) & ~named) == 0);
}

static void as_options(const char *text, const char *change)
{
    gw_options options, again;
    if (gw_options_parse(text, &options, &err) != GW_OK)
        return;
    char printed[GW_OPTIONS_TEXT];
    gw_options_format(&options, printed);
    CHECK_THAT(gw_options_parse(printed, &again, &err) == GW_OK, "%s: %s", printed, err.text);
    CHECK_THAT(gw_options_diff(&options, &again) == 0, "%s", printed);
    change_options(&options, change);
}

static void as_job_settings(const char *text)
{
    static char printed[64 * 2 * GW_SETTING_TEXT];
    gw_settings settings, again;
    gw_settings_init(&settings);
    if (gw_settings_parse(&settings, text, &err) != GW_OK)
        return;
    gw_schema_format(&gw_settings_table, &settings, settings.given, printed, sizeof printed);
    gw_settings_init(&again);
    CHECK_THAT(gw_settings_parse(&again, printed, &err) == GW_OK, "%s: %s", printed, err.text);
    CHECK_THAT(gw_schema_diff(&gw_settings_table, &settings, &again) == 0, "%s", printed);
}

static void as_address(const char *text)
{
    gw_address address, again;
    if (gw_address_parse(text, &address, &err) != GW_OK)
        return;
    char printed[GW_ADDRESS_BYTES];
    gw_address_format(&address, printed);
    CHECK_THAT(gw_address_parse(printed, &again, &err) == GW_OK, "%s", err.text);
    CHECK_THAT(strcmp(address.host, again.host) == 0 && address.port == again.port, "%s", printed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = calloc(size + 1, 1);
    CHECK(text);
    memcpy(text, data, size);
    size_t length = strlen(text);
    as_options(text, length < size ? text + length + 1 : "");
    as_job_settings(text);
    as_address(text);
    free(text);
    return 0;
}
