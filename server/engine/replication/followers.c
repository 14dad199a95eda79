#include "server/engine/replication/followers.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"

void gw_replication_init(gw_replication *replication)
{
    gw_list_init(&replication->busy);
    gw_list_init(&replication->full);
    gw_list_init(&replication->receivers);
}

void gw_backlog_wake(gw_backlog *backlog)
{
    gw_list_add(&backlog->engine->replication->busy, &backlog->busy);
}

static void set_caught_up(gw_follower *follower, bool caught_up)
{
    uint64_t change = (uint64_t)follower->caught_up - (uint64_t)caught_up;
    GW_ASSERT(follower->caught_up || follower->backlog->lagging > 0);
    follower->backlog->lagging += change;
    follower->backlog->engine->replication->unconfirmed += follower->in_sync ? change : 0;
    follower->caught_up = caught_up;
    gw_backlog_wake(follower->backlog);
}

void gw_follower_review(gw_follower *follower)
{
    const gw_chunk *chunk = follower->chunk;
    gw_backlog *backlog = follower->backlog;
    bool ahead =
        chunk->replica.proposal.version && follower->has == chunk->replica.proposal.version;
    gw_list_remove(&follower->link);
    if (follower->in_flight)
        return;
    if (!follower->caught_up && (backlog->ready || follower->attached) &&
        (ahead || follower->has == chunk->replica.version)) {
        follower->attached = true;
        set_caught_up(follower, true);
    }
    if (!backlog->ready || ahead ||
        (follower->has == chunk->replica.version && !chunk->replica.proposal.version))
        return;
    gw_list_add(follower->attached ? &backlog->urgent : &backlog->background, &follower->link);
    gw_backlog_wake(backlog);
}

void gw_follower_attach(gw_follower *follower)
{
    follower->attached = follower->in_sync || follower->backlog->promised;
    follower->caught_up = true;
    set_caught_up(follower, false);
    gw_follower_review(follower);
}

void gw_follower_detach(gw_follower *follower)
{
    gw_list_remove(&follower->link);
    set_caught_up(follower, true);
    for (gw_receipt *r = follower->backlog->receipts;
         r < follower->backlog->receipts + GW_REPLICATION_WINDOW; r++)
        r->follower = r->follower == follower ? NULL : r->follower;
}

void gw_follower_disconnect(gw_follower *follower)
{
    follower->has = follower->in_flight ? 0 : follower->has;
    follower->in_flight = false;
    if (!follower->in_sync && !follower->backlog->promised) {
        follower->attached = false;
        set_caught_up(follower, false);
    }
}
