/* One table of operations over every vendor's driver. */
#ifndef GW_CLIENT_DEVICE_DRIVER_H
#define GW_CLIENT_DEVICE_DRIVER_H

#include "common/base/text.h"

typedef struct gw_driver gw_driver;

/* Where a buffer is. */
typedef struct gw_place {
    const gw_driver *driver; /* NULL for host memory */
    int ordinal;
    void *context; /* NULL: the device's default one */
    bool managed;
} gw_place;

/* The whole allocations under a buffer. `id` changes when any is freed and made anew. */
typedef struct gw_extent {
    char *base;
    size_t bytes;
    uint64_t id;
} gw_extent;

typedef struct gw_abilities {
    const char *no_direct; /* why a NIC cannot reach the memory, or NULL */
    bool dma_buf, needs_flush;
} gw_abilities;

typedef enum { GW_TO_HOST, GW_TO_DEVICE } gw_direction;

/* A function of a vendor's library, and where the loader is to put its address. */
typedef struct gw_driver_call {
    const char *name;
    void *pointer;
    bool optional; /* the library is usable without it */
} gw_driver_call;

/* An int result is the driver's own code, and 0 for success. Any of these may block. */
struct gw_driver {
    const char *name, *title;    /* "cuda", "CUDA" */
    const char *files[3];        /* of its library, until NULL */
    const gw_driver_call *calls; /* until one with no name */
    const char *repair;          /* advice for a failure */
    const char *direct_needs;    /* advice for getting a direct path */

    gw_words (*explain)(int code);
    int (*start)(int *devices, gw_words *version); /* only `gradwire doctor` initializes a driver */
    int (*locate)(const void *address, gw_place *place);
    gw_abilities (*abilities)(int ordinal);
    int (*retain)(int ordinal, void **context);
    void (*release)(int ordinal);                        /* may be NULL */
    void (*prepare_thread)(void);                        /* may be NULL */
    int (*stream_context)(void *stream, void **context); /* may be NULL, or leave it as it is */
    int (*enter)(void *context, void **before);
    void (*leave)(void *before);

    /* The rest go between enter and leave. */
    int (*allocate)(size_t bytes, void **memory);
    void (*free)(void *memory);
    int (*allocate_pinned)(size_t bytes, void **memory);
    void (*free_pinned)(void *memory);
    int (*stream_new)(void **stream);
    int (*stream_wait)(void *stream);
    void (*stream_free)(void *stream);
    int (*capturing)(void *stream, bool *yes); /* may be NULL */
    int (*copy)(gw_direction direction, void *to, const void *from, size_t bytes, void *stream);
    int (*event_new)(void **event);
    int (*event_record)(void *event, void *stream);
    int (*event_reached)(void *event, bool *yes);
    void (*event_free)(void *event);

    /* For the direct path. `extent` is NULL if the driver cannot identify allocations. */
    int (*extent)(const void *address, size_t bytes, gw_extent *extent);
    void (*prepare_direct)(void *address); /* may be NULL */
    int (*export_dma_buf)(void *pages, size_t bytes, int *fd);
    int (*flush)(void);
};

extern const gw_driver gw_cuda, gw_ascend;

/* Has the kernel try the address, so that a bad one cannot crash the process. */
bool gw_cpu_can_read(const void *address);

#endif
