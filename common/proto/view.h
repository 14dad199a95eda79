/*
 * The view: who is in the job, and which engine owns each partition. The coordinator numbers each
 * new one and sends it to every member.
 */
#ifndef GW_COMMON_PROTO_VIEW_H
#define GW_COMMON_PROTO_VIEW_H

#include "common/base/codec.h"
#include "common/os/net.h"
#include "common/proto/placement.h"

typedef enum { GW_ABSENT, GW_LIVE, GW_CLOSED, GW_DEAD } gw_presence;

typedef enum { GW_SERVING, GW_DRAINING, GW_GONE } gw_server_state;

/* A server. One that has gone keeps its index, and its engines keep their numbers. */
typedef struct gw_view_server {
    char address[GW_ADDRESS_BYTES]; /* with no host, it is wherever the coordinator is */
    uint32_t engines;
    uint8_t state; /* gw_server_state */
    uint64_t host; /* the same for servers that can fail together */
} gw_view_server;

enum { GW_MAX_FOLLOWERS = 2 };

/* An engine that keeps a copy of a partition, as its backup or in order to take it over. */
typedef struct gw_view_follower {
    uint16_t engine;
    uint16_t roles;
} gw_view_follower;

enum {
    GW_FOLLOWS = 1 << 0, /* the entry is in use */
    GW_SYNCED = 1 << 1,  /* the follower has everything that the owner has published */
    /* The follower is to become the owner once it is in sync. */
    GW_HEIR = 1 << 2
};

typedef struct gw_view_trainer {
    uint32_t incarnation;
    uint8_t presence; /* gw_presence */
    bool initial;     /* was there at the start, so every tensor waits for it */
    uint32_t site;    /* the serial of the site token that is valid for this rank, or 0 */
} gw_view_trainer;

/* Engines are numbered through the job, server by server. */
typedef struct gw_view {
    uint64_t job, number;
    uint64_t epoch; /* the number of the first view with these owners and followers */
    bool cramped;   /* a server ran out of memory, so no partition moves until the servers change */
    uint64_t barriers; /* released so far */
    bool paused;       /* too few trainers: no step may close */
    uint32_t server_count, trainer_count;
    uint32_t engine_count; /* derived */
    gw_view_server *servers;
    gw_view_trainer *trainers;
    uint16_t owners[GW_PARTITIONS];
    gw_view_follower followers[GW_PARTITIONS][GW_MAX_FOLLOWERS];
} gw_view;

/* Deals the partitions out in turn to the engines of the servers that are not gone. */
void gw_view_place(gw_view *view);

/* The number of a server's first engine. */
uint32_t gw_view_first_engine(const gw_view *view, uint32_t server);

/* The server of an engine, and the engine's index within it. */
uint32_t gw_view_server_of(const gw_view *view, uint32_t engine, uint32_t *index);

/* Where a server listens, given the host at which the caller reaches the coordinator. */
gw_address gw_view_address(const gw_view *view, uint32_t server, const char *coordinator_host);

/* How many engines are in servers that have not gone. */
uint32_t gw_view_engines_present(const gw_view *view);

/* The roles of an engine among a partition's followers, or 0. */
static inline unsigned gw_view_roles(const gw_view *view, uint32_t partition, uint32_t engine)
{
    const gw_view_follower *f = view->followers[partition];
    return (f[0].engine == engine ? f[0].roles : 0U) | (f[1].engine == engine ? f[1].roles : 0U);
}

/*
 * For code that decodes a view. gw_view_allocate() makes room for as many members as the counts
 * say. gw_view_complete() then derives engine_count, and checks that every owner and follower is an
 * engine.
 */
bool gw_view_allocate(gw_view *view);
bool gw_view_complete(gw_view *view);

void gw_view_write(const gw_view *view, gw_buf *out);

/* Replaces `view`, which starts zeroed, or leaves it as it is on failure. */
gw_status gw_view_read(gw_bytes bytes, gw_view *view, gw_error *err);
void gw_view_free(gw_view *view);

#endif
