#include "client/device/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/os/fds.h"

typedef struct binding {
    const gw_driver *driver;
    _Atomic bool bound;
    const char *_Atomic missing; /* a call that the loaded library is too old to have */
} binding;

static binding bindings[] = {{.driver = &gw_cuda}, {.driver = &gw_ascend}};

static pthread_mutex_t bind_lock = PTHREAD_MUTEX_INITIALIZER;

static _Atomic unsigned long long loads_seen;

/* Returns the name of a required call that the library lacks, or NULL. */
static const char *bind_calls(const gw_driver *driver, void *library)
{
    const char *missing = NULL;
    for (const gw_driver_call *call = driver->calls; call->name; call++) {
        void *address = dlsym(library, call->name);
        memcpy(call->pointer, &address, sizeof address);
        if (!address && !call->optional)
            missing = call->name;
    }
    return missing;
}

/* The library's handle is never closed, so the program cannot unload it while it is in use here. */
static void bind_to(binding *b, void *library)
{
    pthread_mutex_lock(&bind_lock);
    if (library && !b->bound) {
        b->missing = bind_calls(b->driver, library);
        b->bound = !b->missing;
    }
    pthread_mutex_unlock(&bind_lock);
}

/*
 * gw_fds_lock() keeps forks out: a child that was forked during dl_iterate_phdr() would find the
 * dynamic loader's lock taken for ever.
 */
static void visit_libraries(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument)
{
    gw_fds_lock();
    dl_iterate_phdr(visit, argument);
    gw_fds_unlock(-1);
}

static int count_loads(struct dl_phdr_info *library, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = library->dlpi_adds;
    return 1;
}

typedef struct search {
    const char *file;
    char path[PATH_MAX];
} search;

static int match(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    search *s = argument;
    size_t stem = strcspn(s->file, ".") + strlen(".so");
    if (strncmp(basename(library->dlpi_name), s->file, stem) != 0)
        return 0;
    snprintf(s->path, sizeof s->path, "%s", library->dlpi_name);
    return 1;
}

static void bind_if_loaded(binding *b)
{
    for (const char *const *file = b->driver->files; *file && !b->bound; file++) {
        search s = {*file, ""};
        visit_libraries(match, &s);
        if (*s.path)
            bind_to(b, dlopen(s.path, RTLD_LAZY | RTLD_NOLOAD));
    }
}

/* The dynamic loader counts its loads, so its list is searched only when that count has changed. */
static void notice_new_drivers(void)
{
    unsigned long long loads = 0;
    visit_libraries(count_loads, &loads);
    if (loads == loads_seen)
        return;
    for (size_t i = 0; i < GW_LENGTH(bindings); i++)
        bind_if_loaded(&bindings[i]);
    loads_seen = loads;
}

static gw_status too_old(const binding *b, gw_error *err)
{
    return gw_fail_with_fix(err, GW_ERR_DEVICE, "update it",
                            "the %s driver is too old: it has no %s", b->driver->title, b->missing);
}

gw_status gw_locate(const void *address, gw_place *place, gw_error *err)
{
    const binding *unsure = NULL;
    int failure = 0;
    *place = (gw_place){0};
    notice_new_drivers();
    for (const binding *b = bindings; b < bindings + GW_LENGTH(bindings) && !place->driver; b++) {
        bool bound = b->bound;
        int code = bound ? b->driver->locate(address, place) : 0;
        if (code || (!bound && b->missing)) {
            unsure = b;
            failure = code;
        }
    }
    if (place->driver || !unsure || gw_cpu_can_read(address))
        return GW_OK;
    if (!failure)
        return too_old(unsure, err);
    return gw_fail(err, GW_ERR_DEVICE,
                   "the CPU cannot read %p, and the %s driver cannot say what it is: %s; pass a "
                   "buffer that is still allocated, from a thread that has selected its device",
                   address, unsure->driver->title, unsure->driver->explain(failure).text);
}

gw_status gw_driver_load(const gw_driver *driver, bool *present, gw_error *err)
{
    binding *b = bindings;
    while (b->driver != driver)
        b++;
    for (const char *const *file = driver->files; *file && !b->bound; file++) {
        void *library = dlopen(*file, RTLD_LAZY);
        if (!library && file == driver->files)
            gw_error_set(err, GW_ERR_DEVICE, "%s", dlerror());
        bind_to(b, library);
    }
    *present = b->bound || b->missing;
    return b->bound ? GW_OK : b->missing ? too_old(b, err) : GW_ERR_DEVICE;
}
