/* A numbered picture of the job: who is in it, and which engine owns each partition. */
#ifndef GW_COMMON_VIEW_H
#define GW_COMMON_VIEW_H

#include "common/codec.h"
#include "common/net.h"
#include "common/placement.h"

typedef enum { GW_ABSENT, GW_LIVE, GW_CLOSED, GW_DEAD } gw_presence;

typedef struct gw_view_server {
    char address[GW_ADDRESS_BYTES]; /* with no host, it is wherever the coordinator is */
    uint32_t engines;
} gw_view_server;

typedef struct gw_view_trainer {
    uint32_t incarnation;
    uint8_t presence; /* gw_presence */
    bool founder;     /* was there at the start, so every tensor waits for it */
    uint32_t site;    /* the serial of the one site's token that is good for this rank, or 0 */
} gw_view_trainer;

/* Engines are numbered through the job, server by server. */
typedef struct gw_view {
    uint64_t job, number;
    uint64_t barriers; /* released so far */
    bool paused;       /* too few trainers: no step may close */
    uint32_t server_count, trainer_count;
    uint32_t engine_count; /* derived */
    gw_view_server *servers;
    gw_view_trainer *trainers;
    uint16_t owners[GW_PARTITIONS];
} gw_view;

/* Deals the partitions out to the servers' engines in turn. */
void gw_view_place(gw_view *view);

/* The number of a server's first engine. */
uint32_t gw_view_first_engine(const gw_view *view, uint32_t server);

void gw_view_write(const gw_view *view, gw_buf *out);

/* Replaces `view`, which starts zeroed, or leaves it as it is on failure. */
gw_status gw_view_read(gw_bytes bytes, gw_view *view, gw_error *err);
void gw_view_free(gw_view *view);

#endif
