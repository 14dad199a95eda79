/* The devices behind both fake drivers. What a real one would let pass as corruption aborts. */
#ifndef GW_TESTS_DEVICE_FAKE_MACHINE_H
#define GW_TESTS_DEVICE_FAKE_MACHINE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "tests/device/fake/controls.h"
#include "tests/unit/check.h"

enum { FAKE_DEVICES = 2, FAKE_GRANULE = 64 << 10 };

/* Each driver defines it: whether a NIC's writes stay unseen until a flush. */
extern const bool fake_needs_flush;

extern _Atomic bool fake_started, fake_failed;
extern _Atomic size_t fake_resources;

/* ---- memory.c ---- */

typedef enum {
    FAKE_NONE,
    FAKE_PLAIN,
    FAKE_MANAGED,
    FAKE_MAPPED,
    FAKE_RESERVED,
    FAKE_PINNED
} fake_kind;

typedef struct fake_block {
    fake_kind kind;
    int ordinal;
    char *base;
    size_t bytes;
    uint64_t id;
    bool exposed; /* a NIC may have its pages */
} fake_block;

/* `at` is for FAKE_MAPPED. The lowest free address is taken, so a freed one comes back at once. */
void *fake_allocate(fake_kind kind, int ordinal, size_t bytes, void *at);
bool fake_release(void *base);

/* FAKE_NONE for ordinary memory, and for a reserved address with nothing mapped. */
fake_block fake_block_at(const void *address);
bool fake_on_device(const void *address, size_t bytes);

/* Either side may be device memory. */
void fake_move(void *to, const void *from, size_t bytes);
void fake_flush(int ordinal);

/* ---- streams.c ---- */

typedef struct fake_work {
    struct fake_work *next;
    unsigned ms;
    void (*call)(void *argument);
    void *to, *owned; /* `to` is also the call's argument */
    const void *from;
    size_t bytes;
    bool upload;
} fake_work;

typedef struct fake_stream {
    int ordinal;
    bool destroyed, capturing;
    fake_work *first, *last;
    uint64_t queued, finished;
    pthread_cond_t changed;
} fake_stream;

typedef struct fake_event {
    int ordinal;
    fake_stream *stream;
    uint64_t position;
} fake_event;

fake_stream *fake_stream_new(int ordinal);
fake_stream *fake_default_stream(int ordinal);
bool fake_is_stream(const void *handle);
void fake_enqueue(fake_stream *stream, fake_work work);
void fake_wait(fake_stream *stream);

/* Asynchronous unless one side is pageable. False if a range is not what it starts as. */
bool fake_copy(fake_stream *stream, void *to, const void *from, size_t bytes);

void fake_record(fake_event *event, fake_stream *stream);
bool fake_reached(const fake_event *event);

/* Every call of a vendor's API starts here. */
void fake_enter_driver(void);

#endif
