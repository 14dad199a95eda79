#include "common/os/resolver.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/os/loop.h"

typedef struct lookup {
    /* set by whichever is done first, its thread or its `name`; the other frees it */
    atomic_bool let_go;
    gw_address address;
    gw_answer answer;
    gw_error failure;
} lookup;

typedef struct name {
    gw_link link;
    char host[GW_HOST_BYTES];
    lookup *lookup;
    gw_answer answer;
    gw_error failure;
} name;

static void let_go(lookup *l)
{
    if (l && atomic_exchange(&l->let_go, true))
        free(l);
}

static void *look_up(void *argument)
{
    lookup *l = argument;
    size_t count = GW_LENGTH(l->answer.endpoints);
    if (!gw_address_resolve(&l->address, l->answer.endpoints, &count, &l->failure))
        l->answer.count = count;
    let_go(l);
    return NULL;
}

static void collect(name *n)
{
    if (!n->lookup || !atomic_load(&n->lookup->let_go))
        return;
    if (n->lookup->answer.count)
        n->answer = n->lookup->answer;
    n->failure = n->lookup->failure;
    free(n->lookup);
    n->lookup = NULL;
}

static name *find(gw_resolver *resolver, const char *host)
{
    GW_LIST_EACH (n, &resolver->names, name, link) {
        if (strcmp(n->host, host) == 0) {
            collect(n);
            return n;
        }
    }
    return NULL;
}

static name *add(gw_resolver *resolver, const gw_address *address)
{
    name *n = calloc(1, sizeof *n);
    if (n) {
        memcpy(n->host, address->host, sizeof n->host);
        gw_list_add(&resolver->names, &n->link);
    }
    return n;
}

gw_status gw_resolver_ask(gw_resolver *resolver, const gw_address *address, gw_error *err)
{
    gw_endpoint number;
    pthread_t thread;
    name *n = find(resolver, address->host);
    if (gw_address_is_number(address, &number) || (n && n->lookup))
        return GW_OK;
    n = n ? n : add(resolver, address);
    lookup *l = n ? calloc(1, sizeof *l) : NULL;
    if (!l)
        return gw_fail(err, GW_ERR_TRANSPORT, "out of memory to resolve '%s'", address->host);
    l->address = *address;
    if (gw_thread_start(&thread, "gw-resolver", look_up, l, err)) {
        free(l);
        return err->status;
    }
    pthread_detach(thread);
    n->lookup = l;
    return GW_OK;
}

void gw_resolver_answer(gw_resolver *resolver, const gw_address *address, gw_answer *answer,
                        gw_error *why)
{
    const name *n = find(resolver, address->host);
    *answer = n ? n->answer : (gw_answer){0};
    if (!n)
        answer->count = gw_address_is_number(address, answer->endpoints);
    answer->awaited = n && n->lookup;
    for (size_t i = 0; i < answer->count; i++)
        gw_endpoint_set_port(&answer->endpoints[i], address->port);
    if (n && !n->lookup && n->failure.status)
        *why = n->failure;
    else
        gw_error_set(why, GW_ERR_TRANSPORT, "cannot resolve '%s': the name service gives no answer",
                     address->host);
}

void gw_resolver_init(gw_resolver *resolver)
{
    gw_list_init(&resolver->names);
}

void gw_resolver_close(gw_resolver *resolver)
{
    for (gw_link *link; (link = gw_list_pop(&resolver->names));) {
        name *n = GW_OWNER(link, name, link);
        let_go(n->lookup);
        free(n);
    }
}
