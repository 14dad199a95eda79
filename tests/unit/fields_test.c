/* Numbered fields, as a release reads what an earlier or a later one has stored. */
#include "common/base/fields.h"

#include "tests/unit/check.h"

typedef struct record {
    uint32_t count;
    bool flag;
    const char *text;
    uint64_t added;
} record;

static void code_earlier(gw_fields *f, record *r)
{
    GW_FIELD(f, 1, r->count);
    GW_FIELD(f, 2, r->flag);
    gw_field_text(f, 3, &r->text);
}

/* It has given up field 2, and gained field 4. */
static void code_later(gw_fields *f, record *r)
{
    GW_FIELD(f, 1, r->count);
    gw_field_text(f, 3, &r->text);
    GW_FIELD(f, 4, r->added);
}

static bool read_with(void (*code)(gw_fields *, record *), gw_bytes bytes, record *r)
{
    gw_fields f = {.codec = gw_reader(bytes)};
    *r = (record){9, true, "stale", 9};
    code(&f, r);
    return gw_fields_end(&f);
}

static void a_missing_field_is_zero_and_an_unknown_one_is_passed_over(void)
{
    gw_buf out = {0};
    record r;
    code_earlier(&(gw_fields){.codec = gw_writer(&out)}, &(record){0x102, true, "ab", 0});
    CHECK(out.size == 12 && !memcmp(out.data, "\1\2\2\1\2\1\1\3\3ab", 12));
    CHECK(read_with(code_later, gw_buf_bytes(&out), &r));
    CHECK(r.count == 0x102 && !strcmp(r.text, "ab") && r.added == 0);

    out.size = 0;
    code_later(&(gw_fields){.codec = gw_writer(&out)}, &(record){.added = 5});
    CHECK(out.size == 3 && read_with(code_earlier, gw_buf_bytes(&out), &r));
    CHECK(r.count == 0 && !r.flag && !*r.text);
    gw_buf_free(&out);
}

static void a_list_keeps_items_of_every_length(void)
{
    enum { LONGEST = 300 };
    uint8_t data[LONGEST];
    gw_buf out = {0};
    gw_fields f = {.codec = gw_writer(&out)};
    for (uint32_t size = 0; size < LONGEST; size++) {
        data[size] = (uint8_t)size;
        gw_fields item = gw_field_open(&f, 7);
        gw_field_bytes(&item, 1, &(gw_bytes){data, size});
        gw_field_close(&f, &item);
    }
    uint32_t count = 0;
    for (f = (gw_fields){.codec = gw_reader(gw_buf_bytes(&out))}; gw_field_follows(&f, 7);
         count++) {
        gw_bytes bytes;
        gw_fields item = gw_field_open(&f, 7);
        gw_field_bytes(&item, 1, &bytes);
        gw_field_close(&f, &item);
        CHECK(bytes.size == count && (!count || !memcmp(bytes.data, data, count)));
    }
    CHECK(count == LONGEST && gw_fields_end(&f));
    gw_buf_free(&out);
}

static void a_malformed_record_is_refused(void)
{
    static const gw_bytes cases[] = {
        {"\1", 1},             /* no length */
        {"\1\2\1", 3},         /* cut short */
        {"\11\377\1\0", 4},    /* so is the long length of an unknown field */
        {"\1\5\1\1\1\1\1", 7}, /* too wide a number */
        {"\2\1\2", 3},         /* no bool */
        {"\3\2ab", 4},         /* text with no end */
        {"\2\1\1\1\1\1", 6},   /* out of order */
    };
    record r;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK_THAT(!read_with(code_earlier, cases[i], &r), "case %zu", i);
}

int main(void)
{
    a_missing_field_is_zero_and_an_unknown_one_is_passed_over();
    a_list_keeps_items_of_every_length();
    a_malformed_record_is_refused();
    return 0;
}
