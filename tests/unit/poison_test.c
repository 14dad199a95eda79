/* AddressSanitizer catches a use of pooled memory that is free. Only its builds have this test. */
#include <sys/wait.h>
#include <unistd.h>

#include "server/engine/core/context.h"
#include "server/store/arena.h"
#include "tests/unit/check.h"

enum { BYTES = 4096, BUFFERS = 2 };

/* Reads the byte in a child process, which the sanitizer ends if the byte is poisoned. */
static bool read_is_caught(const void *byte)
{
    char report[4096] = "";
    int status;
    FILE *errors = tmpfile();
    CHECK(errors);
    pid_t child = fork();
    if (!child) {
        dup2(fileno(errors), STDERR_FILENO);
        (void)*(const volatile char *)byte;
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(pread(fileno(errors), report, sizeof report - 1, 0) >= 0);
    fclose(errors);
    if (status)
        CHECK_HAS(report, "use-after-poison");
    return status;
}

static void a_receive_buffer_is_usable_only_while_taken(void)
{
    static _Alignas(64) char inbox[BUFFERS * BYTES];
    gw_settings settings = {.job.chunk_size = BYTES};
    gw_engine engine = {
        .config = {.settings = &settings, .inbox.data = inbox, .buffer_count = BUFFERS},
        .trainers = 1};
    CHECK(gw_pool_open(&engine));
    gw_recv_buffer *buffer = gw_pool_take(&engine);
    CHECK(buffer->span.data == inbox);
    CHECK(!read_is_caught(inbox + BYTES - 1));
    CHECK(read_is_caught(inbox + BYTES));
    gw_buffer_free(&engine, buffer);
    CHECK(read_is_caught(inbox));
    gw_pool_close(&engine);
    CHECK(!read_is_caught(inbox + sizeof inbox - 1));
}

static void a_block_is_usable_until_its_last_hold_ends(gw_heap *heap)
{
    gw_store store = {.heap = heap};
    gw_error err;
    gw_block *block = gw_block_new(&store, BYTES, true, &err), *hold = gw_block_hold(block);
    CHECK_THAT(block, "%s", err.text);
    const char *data = block->span.data;
    gw_block_retire(&store, block);
    CHECK(!read_is_caught(data + BYTES - 1));
    gw_block_release(&store, &hold);
    CHECK(read_is_caught(data));
    CHECK(read_is_caught(&block->holds));

    CHECK(gw_block_new(&store, BYTES, true, &err) == block);
    CHECK(!read_is_caught(block->span.data));
    gw_block_retire(&store, block);
    gw_store_close(&store);
}

int main(void)
{
    gw_heap *heap = NULL;
    gw_error err;
    a_receive_buffer_is_usable_only_while_taken();
    CHECK_THAT(!gw_arena_open(&(gw_arena_config){.sharers = 1}, &heap, &err), "%s", err.text);
    a_block_is_usable_until_its_last_hold_ends(heap);
    gw_arena_close(heap);
    return 0;
}
