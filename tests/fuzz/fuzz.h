/* What the fuzz targets share. */
#ifndef GW_TESTS_FUZZ_H
#define GW_TESTS_FUZZ_H

#include <stdint.h>

#include "common/base/text.h"
#include "tests/unit/check.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The job whose first part the safetensors target replaces; see checkpoint_support.h. */
enum { FUZZ_STEP = 7, FUZZ_SERVERS = 3, FUZZ_CHUNK_ELEMENTS = 8, FUZZ_TENSORS = 3 };

/* The same for a checkpoint with a table. */
#define FUZZ_TABLES GW_FIXTURES "/checkpoint-v2"
enum { FUZZ_TABLE_SERVERS = 2 };

/* A refusal names its file, and repeats nothing from it that could steer a terminal. */
static inline void check_refusal(const gw_error *failure, const char *file)
{
    CHECK_THAT(failure->status == GW_ERR_STORAGE, "%s", failure->text);
    CHECK_HAS(failure->text, file);
    for (const char *c = failure->text; *c; c++)
        CHECK((unsigned char)*c >= ' ');
}

#endif
