#include "tests/sim/ledger/tags.h"

#include "tests/sim/world.h"

/* An element is a finite float: the bits of FINITE, then the tag, then the index. */
enum { FINITE = 0x40000000, INDEX_BITS = 10, MAX_TAGS = 1 << 19 };

sim_record sim_records[MAX_TAGS];
sim_tag sim_tag_count;

void sim_tags_begin(void)
{
    sim_tag_count = 1;
}

sim_tag sim_record_add(sim_record added)
{
    SIM_REQUIRE(sim_tag_count < MAX_TAGS, "the job is too long for the ledger");
    sim_records[sim_tag_count] = added;
    return sim_tag_count++;
}

void sim_write_tags(void *data, sim_tag tag, uint64_t first, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        ((uint32_t *)data)[i] = FINITE | tag << INDEX_BITS | (uint32_t)(first + i);
}

uint32_t sim_first_index(const void *data)
{
    return *(const uint32_t *)data % (1U << INDEX_BITS);
}

sim_tag sim_read_tags(const void *data, uint64_t first, uint64_t count, const char *what)
{
    const uint32_t *words = data;
    sim_tag tag = (words[0] ^ FINITE) >> INDEX_BITS;
    SIM_REQUIRE(tag && tag < sim_tag_count, "%s is invented", what);
    SIM_REQUIRE(sim_first_index(data) == first, "%s belongs to another chunk", what);
    for (uint64_t i = 1; i < count; i++)
        SIM_REQUIRE(words[i] == words[0] + i, "%s is torn", what);
    return tag;
}
