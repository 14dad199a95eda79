#include "server/coordinator/members/layout.h"

#include "common/base/list.h"

#define NOBODY UINT32_MAX

/*
 * Partitions are visited with a large stride, which spreads any number of moves evenly over every
 * tensor. Backups have another stride than owners, or servers would fall into pairs.
 */
enum { STRIDE = 2531, BACKUP_STRIDE = 1697 };

/* How good a place an engine is for a partition's backup, from worst to best. */
typedef enum { UNFIT, LEAVING, SAME_HOST, OTHER_HOST } fitness;

typedef struct planner {
    gw_view *view;
    bool replicated;
    uint16_t server[GW_PARTITIONS], owned[GW_PARTITIONS], backed[GW_PARTITIONS]; /* by engine */
    uint16_t due[GW_PARTITIONS]; /* by engine: how many partitions it should own */
} planner;

static uint32_t visited(uint32_t turn)
{
    return turn * STRIDE % GW_PARTITIONS;
}

static const gw_view_server *server_of(const planner *p, uint32_t engine)
{
    return &p->view->servers[p->server[engine]];
}

static bool serves(const planner *p, uint32_t engine)
{
    return server_of(p, engine)->state == GW_SERVING;
}

static void survey(planner *p, gw_view *view)
{
    p->view = view;
    for (uint32_t server = 0, engine = 0; server < view->server_count; server++) {
        for (uint32_t i = 0; i < view->servers[server].engines; i++, engine++) {
            p->server[engine] = (uint16_t)server;
            p->owned[engine] = p->backed[engine] = 0;
        }
    }
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        p->owned[view->owners[partition]]++;
        for (size_t i = 0; i < GW_MAX_FOLLOWERS; i++)
            p->backed[view->followers[partition][i].engine] +=
                view->followers[partition][i].roles != 0;
    }
}

/* Removes a follower. The rest stay at the front of the list, oldest first. */
static void drop(planner *p, uint32_t partition, size_t which)
{
    gw_view_follower *f = p->view->followers[partition];
    p->backed[f[which].engine]--;
    f[0] = f[!which];
    f[1] = (gw_view_follower){0};
}

static void add_follower(planner *p, uint32_t partition, uint32_t engine, uint16_t roles)
{
    gw_view_follower *f = p->view->followers[partition];
    f[f[0].roles != 0] = (gw_view_follower){(uint16_t)engine, GW_FOLLOWS | roles};
    p->backed[engine]++;
}

/* ---- Backups ---- */

static fitness as_backup(const planner *p, uint32_t partition, uint32_t engine)
{
    const gw_view_server *own = server_of(p, p->view->owners[partition]);
    const gw_view_server *other = server_of(p, engine);
    if (other == own || other->state == GW_GONE)
        return UNFIT;
    return other->state == GW_DRAINING ? LEAVING
           : other->host == own->host  ? SAME_HOST
                                       : OTHER_HOST;
}

static uint32_t load(const planner *p, uint32_t engine)
{
    return (uint32_t)p->owned[engine] + p->backed[engine];
}

/* Each owner's backups go round the other engines, so that all share the load of a failover. */
static uint32_t best_backup(const planner *p, uint32_t partition)
{
    uint32_t engines = p->view->engine_count, best = NOBODY;
    uint32_t engine = (p->view->owners[partition] + partition / engines) % engines;
    fitness fittest = SAME_HOST;
    for (uint32_t i = 0; i < engines; i++, engine = engine + 1 < engines ? engine + 1 : 0) {
        fitness fit = as_backup(p, partition, engine);
        if (fit > fittest ||
            (fit == fittest && (best == NOBODY || load(p, engine) < load(p, best)))) {
            best = engine;
            fittest = fit;
        }
    }
    return best;
}

static bool add_missing_backups(planner *p)
{
    bool added = false;
    for (uint32_t turn = 0; p->replicated && turn < GW_PARTITIONS; turn++) {
        uint32_t partition = visited(turn);
        uint32_t best = p->view->followers[partition]->roles ? NOBODY : best_backup(p, partition);
        if (best != NOBODY)
            add_follower(p, partition, best, 0);
        added |= best != NOBODY;
    }
    return added;
}

static bool move_backups(planner *p, bool for_balance)
{
    bool moved = false;
    for (uint32_t turn = 0; p->replicated && turn < GW_PARTITIONS; turn++) {
        uint32_t partition = turn * BACKUP_STRIDE % GW_PARTITIONS;
        uint32_t now = p->view->followers[partition]->engine;
        uint32_t best = best_backup(p, partition);
        if (best == NOBODY || (as_backup(p, partition, best) == as_backup(p, partition, now) &&
                               (!for_balance || load(p, best) + 1 >= load(p, now))))
            continue;
        add_follower(p, partition, best, 0);
        p->backed[now]--;
        moved = true;
    }
    return moved;
}

/* ---- Owners ---- */

/*
 * Sets `due`. Partitions that do not divide evenly go to engines that have them already, if any do.
 */
static void share_out(planner *p)
{
    uint32_t engines = p->view->engine_count, serving = 0;
    for (uint32_t engine = 0; engine < engines; engine++)
        serving += serves(p, engine);
    uint32_t each = GW_PARTITIONS / GW_MAX(serving, 1U), rest = GW_PARTITIONS - each * serving;
    for (uint32_t engine = 0; engine < engines; engine++)
        p->due[engine] = (uint16_t)(serves(p, engine) ? each : 0);
    for (int anywhere = 0; anywhere < 2; anywhere++) {
        for (uint32_t engine = 0; engine < engines && rest; engine++) {
            if (serves(p, engine) && p->due[engine] == each &&
                (anywhere || p->owned[engine] > each)) {
                p->due[engine]++;
                rest--;
            }
        }
    }
}

static int shortfall(const planner *p, uint32_t engine)
{
    return p->due[engine] - p->owned[engine];
}

static uint32_t neediest(const planner *p)
{
    uint32_t best = 0;
    for (uint32_t engine = 1; engine < p->view->engine_count; engine++)
        best = shortfall(p, engine) > shortfall(p, best) ? engine : best;
    return best;
}

/*
 * Marks the followers that are to become owners (GW_HEIR). A backup that takes over needs no copy,
 * so backups come first, even beyond their share.
 */
static bool name_heirs(planner *p, bool backups_only)
{
    bool named = false;
    for (uint32_t turn = 0; turn < GW_PARTITIONS; turn++) {
        uint32_t partition = visited(turn), owner = p->view->owners[partition];
        gw_view_follower *backup = p->view->followers[partition];
        if (shortfall(p, owner) >= 0 || (backups_only && !backup->roles))
            continue;
        uint32_t heir = backups_only ? backup->engine : neediest(p);
        if (shortfall(p, heir) <= 0 && (serves(p, owner) || !serves(p, heir)))
            continue;
        if (backups_only)
            backup->roles |= GW_HEIR;
        else
            add_follower(p, partition, heir, GW_HEIR);
        p->owned[owner]--;
        p->owned[heir]++;
        named = true;
    }
    return named;
}

/* ---- Finishing moves ---- */

/* Makes the heir the owner. The old owner has every change, so it is a follower that is in sync. */
static bool hand_over(planner *p, uint32_t partition)
{
    gw_view_follower *f = p->view->followers[partition], *heir = f[0].roles & GW_HEIR ? f : f + 1;
    uint16_t *owner = &p->view->owners[partition], old = *owner;
    if (!(heir->roles & GW_HEIR))
        return false;
    *owner = heir->engine;
    *heir = (gw_view_follower){old, GW_FOLLOWS | GW_SYNCED};
    p->backed[*owner]--;
    p->backed[old]++;
    if (f[1].roles && p->backed[f[0].engine] < p->backed[f[1].engine]) {
        gw_view_follower lighter = f[0];
        f[0] = f[1];
        f[1] = lighter;
    }
    return true;
}

/*
 * Drops the followers that the partition does not need. Of two that are equally fit, the newer
 * stays.
 */
static bool trim(planner *p, uint32_t partition)
{
    const gw_view_follower *f = p->view->followers[partition];
    bool two = f[1].roles;
    if (two)
        drop(p, partition,
             as_backup(p, partition, f[1].engine) < as_backup(p, partition, f[0].engine));
    if (!f->roles)
        return false;
    fitness fit = p->replicated ? as_backup(p, partition, f->engine) : UNFIT;
    bool useless = fit == UNFIT || (fit == LEAVING && best_backup(p, partition) == NOBODY);
    if (useless)
        drop(p, partition, 0);
    return two || useless;
}

static bool finish_moves(planner *p)
{
    bool changed = false;
    for (uint32_t turn = 0; turn < GW_PARTITIONS; turn++) {
        changed |= hand_over(p, visited(turn));
        changed |= trim(p, visited(turn));
    }
    return changed;
}

/* Missing backups are made before the load is balanced. */
bool gw_layout_advance(gw_view *view, uint32_t replicas)
{
    planner p;
    if (gw_layout_count(view, NOBODY).copying)
        return false;
    survey(&p, view);
    p.replicated = replicas > 1;
    bool changed = finish_moves(&p);
    if (view->cramped)
        return changed;
    survey(&p, view);
    share_out(&p);
    while (name_heirs(&p, true))
        changed |= finish_moves(&p);
    return add_missing_backups(&p) || move_backups(&p, false) || name_heirs(&p, false) ||
           move_backups(&p, true) || changed;
}

uint32_t gw_layout_repair(gw_view *view)
{
    planner p;
    uint32_t lost = 0;
    survey(&p, view);
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        gw_view_follower *f = view->followers[partition];
        for (size_t i = GW_MAX_FOLLOWERS; i--;) {
            f[i].roles &= (uint16_t)~GW_HEIR;
            if (f[i].roles &&
                (!(f[i].roles & GW_SYNCED) || server_of(&p, f[i].engine)->state == GW_GONE))
                drop(&p, partition, i);
        }
        if (server_of(&p, view->owners[partition])->state != GW_GONE)
            continue;
        lost += !f->roles;
        if (f->roles) {
            view->owners[partition] = f->engine;
            drop(&p, partition, 0);
        }
    }
    return lost;
}

void gw_layout_note_synced(gw_view *view, uint32_t owner, uint32_t follower)
{
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        for (size_t i = 0; i < GW_MAX_FOLLOWERS; i++) {
            gw_view_follower *f = &view->followers[partition][i];
            if (f->roles &&
                (owner == NOBODY || (view->owners[partition] == owner && f->engine == follower)))
                f->roles |= GW_SYNCED;
        }
    }
}

gw_layout_counts gw_layout_count(const gw_view *view, uint32_t server)
{
    gw_layout_counts counts = {0};
    uint32_t first = server == NOBODY ? 0 : gw_view_first_engine(view, server);
    uint32_t engines = server == NOBODY ? view->engine_count : view->servers[server].engines;
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        const gw_view_follower *f = view->followers[partition];
        bool owns = view->owners[partition] - first < engines;
        counts.owned += owns;
        counts.unprotected += owns && !((f[0].roles | f[1].roles) & GW_SYNCED);
        for (size_t i = 0; i < GW_MAX_FOLLOWERS && f[i].roles; i++) {
            counts.backed += f[i].engine - first < engines && f[i].roles & GW_SYNCED;
            counts.copying += f[i].engine - first < engines && !(f[i].roles & GW_SYNCED);
        }
    }
    return counts;
}
