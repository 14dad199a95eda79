#include "perf/step/breakdown.h"

#include "common/base/list.h"

enum { WIRE, ACCUMULATE, UPDATE, WAITING, PARTS };

#define SATURATED 0.7

static const char *const part_names[PARTS] = {"wire", "accumulate", "update", "waiting"};

typedef struct resource {
    const char *name;
    double count, work[WAITING];
} resource;

static double busy_seconds(const resource *r)
{
    return (r->work[WIRE] + r->work[ACCUMULATE] + r->work[UPDATE]) / r->count;
}

static resource busiest(const gw_costs *c, double running)
{
    double wire = running * c->wire, accumulate = running * c->accumulate,
           update = running * c->update;
    const resource all[] = {{"cores", c->cpu_count, {wire + c->trainers, accumulate, update}},
                            {"engines", c->engine_count, {wire, accumulate, update}},
                            {"trainers", c->trainer_count, {c->trainers, 0, 0}}};
    resource found = all[0];
    for (size_t i = 1; i < GW_LENGTH(all); i++)
        if (busy_seconds(&all[i]) > busy_seconds(&found))
            found = all[i];
    return found;
}

json_t *gw_breakdown(const gw_costs *c)
{
    /* An engine counts itself busy while it is preempted, so its times are scaled to CPU time. */
    double busy = c->wire + c->accumulate + c->update;
    double running = busy > c->servers ? c->servers / busy : 1;
    resource r = busiest(c, running);

    double span = GW_MAX(c->elapsed, busy_seconds(&r)), load = busy_seconds(&r) / span;
    double shares[PARTS] = {[WAITING] = 1 - load};
    int largest = WIRE;
    for (int part = 0; part < WAITING; part++) {
        shares[part] = r.work[part] / r.count / span;
        if (shares[part] > shares[largest])
            largest = part;
    }
    json_t *seconds = json_object();
    for (int part = 0; part < PARTS; part++)
        json_object_set_new(seconds, part_names[part],
                            json_real(shares[part] * c->elapsed / c->steps));
    double each = running / c->steps;
    return json_pack("{ss ss sf so s{sf sf sf sf sf}}", "bottleneck",
                     part_names[load < SATURATED ? WAITING : largest], "busiest", r.name, "load",
                     load, "seconds", seconds, "cpu_seconds", "trainers", c->trainers / c->steps,
                     "servers", c->servers / c->steps, "wire", each * c->wire, "accumulate",
                     each * c->accumulate, "update", each * c->update);
}
