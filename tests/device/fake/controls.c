#include "tests/device/fake/machine.h"

void *fake_device_alloc(int ordinal, size_t bytes)
{
    CHECK(ordinal >= 0 && ordinal < FAKE_DEVICES);
    fake_started = true;
    return fake_allocate(FAKE_PLAIN, ordinal, bytes ? bytes : 1, NULL);
}

void *fake_device_stream(int ordinal)
{
    CHECK(ordinal >= 0 && ordinal < FAKE_DEVICES);
    fake_started = true;
    return fake_stream_new(ordinal);
}

void fake_device_free(void *memory)
{
    CHECK(fake_release(memory));
}

void fake_device_upload(void *to, const void *from, size_t bytes)
{
    CHECK(fake_on_device(to, bytes));
    fake_move(to, from, bytes);
}

void fake_device_download(void *to, const void *from, size_t bytes)
{
    CHECK(fake_on_device(from, bytes));
    fake_move(to, from, bytes);
}

static void launch(void *stream, fake_work work)
{
    CHECK(fake_on_device(work.to, work.bytes) && (!stream || fake_is_stream(stream)));
    fake_enqueue(stream ? stream : fake_default_stream(fake_block_at(work.to).ordinal), work);
}

void fake_device_fill_later(void *stream, float *to, float value, size_t count, unsigned ms)
{
    size_t bytes = count * sizeof value;
    float *filled = malloc(bytes);
    CHECK(filled);
    for (size_t i = 0; i < count; i++)
        filled[i] = value;
    launch(stream,
           (fake_work){.ms = ms, .to = to, .from = filled, .owned = filled, .bytes = bytes});
}

void fake_device_copy_later(void *stream, void *to, const void *from, size_t bytes, unsigned ms)
{
    launch(stream, (fake_work){.ms = ms, .to = to, .from = from, .bytes = bytes});
}

size_t fake_device_resources(void)
{
    return fake_resources;
}
