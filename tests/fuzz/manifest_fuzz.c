/* A manifest, both as it is and with its checksum put right. */
#include "server/checkpoint/manifest_read.h"
#include "server/checkpoint/manifest_write.h"
#include "tests/fuzz/fuzz.h"

static void check_contents(const gw_manifest *manifest)
{
    gw_error err;
    CHECK(manifest->chunk_elements > 0);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        CHECK_THAT(gw_spec_check(&manifest->tensors[i].spec, &err) == GW_OK, "%s", err.text);
    for (size_t i = 0; i < manifest->attached_count; i++)
        CHECK(manifest->attached[i].bytes <= GW_MAX_ATTACHED);
    for (size_t i = 0; i < manifest->alias_count; i++)
        CHECK(!gw_name_check(manifest->aliases[i].name, &err) &&
              !gw_name_check(manifest->aliases[i].target, &err));
    json_t *again = gw_manifest_json(manifest);
    CHECK(again);
    json_decref(again);
}

static void parse(const char *text, size_t size)
{
    gw_manifest manifest;
    gw_error err;
    if (gw_manifest_parse(GW_MANIFEST_NAME, text, size, &manifest, &err) != GW_OK) {
        check_refusal(&err, GW_MANIFEST_NAME);
        return;
    }
    check_contents(&manifest);
    gw_manifest_free(&manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parse((const char *)data, size);
    if (size < GW_MANIFEST_HASHED_FROM)
        return 0;
    char *checksummed = malloc(size);
    CHECK(checksummed);
    memcpy(checksummed, data, size);
    for (int version = 1; version <= GW_MANIFEST_VERSION; version++) {
        gw_manifest_set_checksum(checksummed, size, version);
        parse(checksummed, size);
    }
    free(checksummed);
    return 0;
}
