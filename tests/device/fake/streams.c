/* Each stream is a thread, and is ordered with no other: not even with the default one. */
#include "tests/device/fake/machine.h"

#include "common/base/clock.h"

enum { MAX_STREAMS = 256 };
#define COPY_LATENCY (GW_MS / 10) /* so that whoever does not wait for a copy gets there first */

_Atomic bool fake_started, fake_failed;
_Atomic size_t fake_resources;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static fake_stream streams[MAX_STREAMS], *defaults[FAKE_DEVICES];
static _Atomic size_t stream_count, uploads_queued;
static bool uploads_held, calls_held;
static _Thread_local bool holds_calls;
static _Atomic int64_t copies_left = INT64_MAX;

static void perform(const fake_work *work)
{
    gw_sleep(work->ms * GW_MS + COPY_LATENCY);
    if (work->bytes && copies_left-- <= 0)
        fake_failed = true;
    if (work->call && !fake_failed)
        work->call(work->to);
    else if (!fake_failed)
        fake_move(work->to, work->from, work->bytes);
}

static void *run(void *argument)
{
    fake_stream *stream = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!stream->first)
            pthread_cond_wait(&stream->changed, &lock);
        fake_work *work = stream->first;
        while (work->upload && uploads_held)
            pthread_cond_wait(&released, &lock);
        pthread_mutex_unlock(&lock);
        perform(work);
        pthread_mutex_lock(&lock);
        uploads_queued -= work->upload;
        stream->first = work->next;
        stream->finished++;
        pthread_cond_broadcast(&stream->changed);
        free(work->owned);
        free(work);
    }
    return NULL;
}

fake_stream *fake_stream_new(int ordinal)
{
    pthread_t thread;
    pthread_mutex_lock(&lock);
    CHECK(stream_count < MAX_STREAMS);
    fake_stream *stream = &streams[stream_count++];
    stream->ordinal = ordinal;
    pthread_cond_init(&stream->changed, NULL);
    pthread_mutex_unlock(&lock);
    CHECK(!pthread_create(&thread, NULL, run, stream) && !pthread_detach(thread));
    return stream;
}

static void make_defaults(void)
{
    for (int ordinal = 0; ordinal < FAKE_DEVICES; ordinal++)
        defaults[ordinal] = fake_stream_new(ordinal);
}

fake_stream *fake_default_stream(int ordinal)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_defaults);
    return defaults[ordinal];
}

bool fake_is_stream(const void *handle)
{
    size_t offset = (uintptr_t)handle - (uintptr_t)streams, index = offset / sizeof *streams;
    return offset % sizeof *streams == 0 && index < stream_count && !streams[index].destroyed;
}

void fake_enqueue(fake_stream *stream, fake_work work)
{
    fake_work *queued = malloc(sizeof *queued);
    CHECK(queued);
    *queued = work;
    pthread_mutex_lock(&lock);
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->queued++;
    uploads_queued += work.upload;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&lock);
}

void fake_wait(fake_stream *stream)
{
    pthread_mutex_lock(&lock);
    for (uint64_t position = stream->queued; stream->finished < position;)
        pthread_cond_wait(&stream->changed, &lock);
    pthread_mutex_unlock(&lock);
}

static bool fits(const fake_block *block, const char *address, size_t bytes)
{
    if (block->kind == FAKE_PINNED)
        return address + bytes <= block->base + block->bytes;
    return block->kind == FAKE_NONE || fake_on_device(address, bytes);
}

bool fake_copy(fake_stream *stream, void *to, const void *from, size_t bytes)
{
    fake_block target = fake_block_at(to), source = fake_block_at(from);
    if (!fits(&target, to, bytes) || !fits(&source, from, bytes))
        return false;
    bool upload = source.kind == FAKE_NONE || source.kind == FAKE_PINNED;
    fake_enqueue(stream, (fake_work){.to = to, .from = from, .bytes = bytes, .upload = upload});
    if (target.kind == FAKE_NONE || source.kind == FAKE_NONE)
        fake_wait(stream);
    return true;
}

void fake_record(fake_event *event, fake_stream *stream)
{
    pthread_mutex_lock(&lock);
    event->stream = stream;
    event->position = stream->queued;
    pthread_mutex_unlock(&lock);
}

bool fake_reached(const fake_event *event)
{
    pthread_mutex_lock(&lock);
    bool reached = !event->stream || event->stream->finished >= event->position;
    pthread_mutex_unlock(&lock);
    return reached;
}

void fake_enter_driver(void)
{
    pthread_mutex_lock(&lock);
    while (calls_held && !holds_calls)
        pthread_cond_wait(&released, &lock);
    pthread_mutex_unlock(&lock);
}

static void set(bool *flag, bool value)
{
    pthread_mutex_lock(&lock);
    *flag = value;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
}

void fake_device_hold_uploads(bool held)
{
    set(&uploads_held, held);
}

void fake_device_hold_calls(bool held)
{
    holds_calls = held;
    set(&calls_held, held);
}

size_t fake_device_uploads_queued(void)
{
    return uploads_queued;
}

void fake_device_fail_after(unsigned copies)
{
    copies_left = copies;
}

void fake_device_synchronize(void)
{
    pthread_mutex_lock(&lock);
    size_t count = stream_count;
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < count; i++)
        fake_wait(&streams[i]);
}
