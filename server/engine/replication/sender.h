/*
 * The owner's end of the link to one following engine. It sends changes and full copies as
 * FRAGMENTs, and each ends with the follower's GOT. The follower dials, and reads from published
 * blocks as a trainer does, so every transport serves.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_SENDER_H
#define GW_SERVER_ENGINE_REPLICATION_SENDER_H

#include "server/engine/core/types.h"

typedef struct gw_sender gw_sender;

gw_engine *gw_sender_engine(const gw_sender *sender);

/* Serves one sender that may have something to send. Returns false if there is none. */
bool gw_senders_work(gw_engine *engine);

void gw_sender_on_message(gw_sender *sender, const gw_msg *msg);
void gw_sender_on_sent(gw_sender *sender, void *cookie);
void gw_sender_on_closed(gw_sender *sender, const gw_error *why);

/*
 * Takes over a connection that sent FOLLOW, or closes it if that engine follows nothing here.
 * `events` get the sender as their owner.
 */
void gw_sender_adopt(gw_engine *engine, uint32_t follower, gw_conn *conn,
                     const gw_conn_events *events);

/* Makes a sender for each engine that follows this one. Returns false if memory ran out. */
bool gw_senders_open(gw_engine *engine);

/* Every chunk must have been detached. */
void gw_senders_close(gw_engine *engine);

#endif
