#include "tests/sim/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/random.h"

#define LONGEST_STEP (4 * GW_TICK)

typedef struct appointment {
    gw_time at;
    uint64_t order;
    sim_event *event;
} appointment;

sim_world world;

static gw_buf agenda; /* a binary heap of appointments */
static gw_buf allocations;
static uint64_t appointments_made;

/* ---- Chance ---- */

uint64_t sim_below(uint64_t bound)
{
    world.chance += UINT64_C(0x9e3779b97f4a7c15);
    return gw_mix(world.chance) % bound;
}

uint64_t sim_between(uint64_t low, uint64_t high)
{
    return low + sim_below(high - low + 1);
}

bool sim_one_in(uint64_t odds)
{
    return odds && !sim_below(odds);
}

/* ---- Memory ---- */

void *sim_calloc(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    SIM_REQUIRE(memory, "the simulator ran out of memory");
    return memory;
}

void *sim_alloc(size_t bytes)
{
    void *memory = sim_calloc(bytes);
    gw_buf_add(&allocations, &memory, sizeof memory);
    return memory;
}

/* ---- Events ---- */

static bool earlier(const appointment *a, const appointment *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void sim_after(sim_event *event, gw_time delay)
{
    if (event->pending)
        return;
    event->pending = true;
    appointment added = {world.now + delay, appointments_made++, event};
    size_t at = agenda.size / sizeof added;
    gw_buf_add(&agenda, &added, sizeof added);
    appointment *heap = (appointment *)(void *)agenda.data;
    for (; at && earlier(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static appointment take_earliest(void)
{
    appointment *heap = (appointment *)(void *)agenda.data;
    agenda.size -= sizeof *heap;
    size_t count = agenda.size / sizeof *heap, at = 0;
    appointment first = heap[0], last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && earlier(&heap[child + 1], &heap[child]);
        if (!earlier(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void sim_step(void)
{
    appointment next = take_earliest();
    sim_process *process = next.event->process;
    world.now = next.at;
    next.event->pending = false;
    if (process && process->ended)
        return;
    if (process && process->paused_until > world.now) {
        sim_after(next.event, process->paused_until - world.now);
        return;
    }
    if (process)
        sim_process_wake(process);
    next.event->run(next.event);
}

/* ---- Processes ---- */

static void on_tick(sim_event *event)
{
    sim_after(event, GW_TICK);
    event->process->tick(event->process);
}

void sim_process_start(sim_process *process, const char *role, uint32_t index)
{
    uint32_t pid = ++world.started;
    process->now = sim_between(1, 1000) * GW_SECOND;
    process->last_ran = world.now;
    process->identity = (gw_identity){"sim", pid, pid};
    process->log.level = GW_LOG_DEBUG;
    process->ticker = (sim_event){.run = on_tick, .process = process};
    snprintf(process->log.who, sizeof process->log.who, "%s %u (pid %u)", role, index, pid);
    gw_list_add(&world.processes, &process->link);
    world.running++;
    sim_after(&process->ticker, sim_below(GW_TICK));
}

void sim_process_wake(sim_process *process)
{
    process->now += GW_MIN(world.now - process->last_ran, LONGEST_STEP);
    process->last_ran = world.now;
}

void sim_process_end(sim_process *process)
{
    sim_trace("%s ends: %s", process->log.who, process->outcome.text);
    process->ended = true;
    process->ended_at = world.now;
    world.running--;
    process->destroy(process);
}

/* ---- The record ---- */

void sim_digest(const void *data, size_t bytes)
{
    world.digest = gw_mix(world.digest ^ world.now);
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, (const char *)data + at, sizeof word);
        else
            memcpy(&word, (const char *)data + at, bytes - at);
        world.digest = (world.digest << 7 | world.digest >> 57) + word;
    }
}

static void print(const char *label, const char *format, va_list args)
{
    printf("%11.6f %s", gw_seconds(world.now), label);
    vprintf(format, args);
    putchar('\n');
}

void sim_trace(const char *format, ...)
{
    if (!world.verbose)
        return;
    va_list args;
    va_start(args, format);
    print("", format, args);
    va_end(args);
}

void sim_violation(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print("VIOLATION: ", format, args);
    va_end(args);
    fflush(stdout);
    _exit(1);
}

void sim_world_begin(uint64_t seed, bool verbose)
{
    world = (sim_world){.chance = gw_mix(seed), .verbose = verbose};
    gw_list_init(&world.processes);
}

void sim_world_end(void)
{
    for (size_t i = 0; i < allocations.size / sizeof(void *); i++)
        free(((void **)(void *)allocations.data)[i]);
    gw_buf_free(&allocations);
    gw_buf_free(&agenda);
}
