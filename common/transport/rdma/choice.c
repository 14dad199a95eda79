#include "common/transport/rdma/choice.h"

#include "common/base/list.h"

static bool much_slower(uint32_t gbps, uint32_t than)
{
    return gbps < than && 2 * gbps <= than;
}

/* ---- A server ---- */

static bool slow(const gw_nic_facts *nics, uint32_t count, uint32_t nic)
{
    for (uint32_t i = 0; i < count; i++)
        if (much_slower(nics[nic].gbps, nics[i].gbps))
            return true;
    return false;
}

uint32_t gw_fast_nics(const gw_nic_facts *nics, uint32_t count)
{
    uint32_t fast = 0;
    for (uint32_t i = 0; i < count; i++)
        fast += !slow(nics, count, i);
    return fast;
}

/*
 * Orders the NICs: fast before slow, then near before far, and then by index, starting at `first`.
 */
static void rank_nics(const gw_nic_facts *nics, uint32_t count, const gw_locality *from,
                      uint32_t first, uint8_t *order)
{
    for (int spare = 0; spare < 2; spare++)
        for (gw_distance distance = GW_SAME_SWITCH; distance <= GW_FAR; distance++)
            for (uint32_t i = first; i < first + count; i++)
                if (slow(nics, count, i % count) == spare &&
                    gw_distance_between(from, &nics[i % count].locality) == distance)
                    *order++ = (uint8_t)(i % count);
}

gw_engine_plan gw_plan_engine(const gw_nic_facts *nics, uint32_t count, const gw_locality *process,
                              uint32_t engine, uint32_t engines)
{
    gw_engine_plan plan = {0};
    uint8_t homes[GW_MAX_RAILS] = {0};
    uint32_t fast = gw_fast_nics(nics, count);
    if (!fast)
        return plan;
    rank_nics(nics, count, process, 0, homes);
    uint8_t own = homes[engine % fast];
    const gw_locality *home = &nics[own].locality;
    rank_nics(nics, count, home, own, plan.order);

    /* Bind the engine to its NIC's CPUs only if every engine there can have a CPU of its own. */
    int neighbours = 0;
    for (uint32_t i = 0; i < engines; i++)
        neighbours += CPU_EQUAL(&nics[homes[i % fast]].locality.cpus, &home->cpus);
    CPU_AND(&plan.cpus, &home->cpus, &process->cpus);
    plan.bound = home->numa && CPU_COUNT(&plan.cpus) >= neighbours;
    return plan;
}

/* ---- A trainer ---- */

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* Compares two paths as if both were working and idle. Negative means that `a` is better. */
static int compare_merit(const gw_path_facts *a, const gw_path_facts *b)
{
    if (a->address != b->address)
        return ORDER(a->address, b->address);
    int speed = much_slower(a->gbps, b->gbps) - much_slower(b->gbps, a->gbps);
    return speed ? speed : ORDER(a->distance, b->distance);
}

static int compare(const gw_path_facts *a, const gw_path_facts *b)
{
    if (a->failed_at != b->failed_at)
        return ORDER(a->failed_at, b->failed_at);
    if (a->suspect != b->suspect)
        return ORDER(a->suspect, b->suspect);
    int merit = compare_merit(a, b);
    return merit ? merit : ORDER(a->lanes, b->lanes);
}

static bool open_to(const gw_path_facts *path, bool routed)
{
    return path->routed == routed && !path->down;
}

static const gw_path_facts *among_equals(const gw_path_facts *best, const gw_path_facts *end,
                                         uint32_t tie_breaker)
{
    uint32_t equals = 1;
    for (const gw_path_facts *path = best + 1; path < end; path++)
        equals += open_to(path, best->routed) && !compare(path, best);
    const gw_path_facts *path = best;
    for (tie_breaker %= equals; tie_breaker;) {
        path++;
        tie_breaker -= open_to(path, best->routed) && !compare(path, best);
    }
    return path;
}

gw_path_choice gw_choose_path(const gw_path_facts *paths, size_t count, uint32_t tie_breaker)
{
    const gw_path_facts *end = paths + count;
    gw_path_choice choice = {0};
    bool routed = false;
    for (const gw_path_facts *path = paths; path < end; path++)
        routed |= path->routed;
    for (const gw_path_facts *path = paths; path < end; path++) {
        if (!open_to(path, routed))
            continue;
        choice.fresh += !path->failed_at;
        if (!choice.path || compare(path, choice.path) < 0)
            choice.path = path;
    }
    if (!choice.path)
        return choice;
    choice.path = among_equals(choice.path, end, tie_breaker);
    for (const gw_path_facts *path = paths; path < end; path++)
        choice.on_fallback |= path->routed && compare_merit(path, choice.path) < 0;
    return choice;
}
