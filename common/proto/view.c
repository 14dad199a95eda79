#include "common/proto/view.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/config/settings.h"

uint32_t gw_view_first_engine(const gw_view *view, uint32_t server)
{
    uint32_t engine = 0;
    for (uint32_t i = 0; i < server; i++)
        engine += view->servers[i].engines;
    return engine;
}

uint32_t gw_view_server_of(const gw_view *view, uint32_t engine, uint32_t *index)
{
    uint32_t server = 0;
    while (engine >= view->servers[server].engines)
        engine -= view->servers[server++].engines;
    *index = engine;
    return server;
}

gw_address gw_view_address(const gw_view *view, uint32_t server, const char *coordinator_host)
{
    gw_address address = {"", 0};
    gw_error ignored; /* the coordinator has checked it */
    gw_address_parse(view->servers[server].address, &address, &ignored);
    if (!*address.host)
        snprintf(address.host, sizeof address.host, "%s", coordinator_host);
    return address;
}

uint32_t gw_view_engines_present(const gw_view *view)
{
    uint32_t count = 0;
    for (const gw_view_server *s = view->servers; s < view->servers + view->server_count; s++)
        count += s->state == GW_GONE ? 0 : s->engines;
    return count;
}

void gw_view_place(gw_view *view)
{
    view->engine_count = gw_view_first_engine(view, view->server_count);
    uint32_t present = 0, engine = 0;
    for (const gw_view_server *s = view->servers; s < view->servers + view->server_count; s++)
        for (uint32_t i = 0; i < s->engines; i++, engine++)
            if (s->state != GW_GONE)
                view->owners[present++] = (uint16_t)engine;
    for (uint32_t partition = present; partition < GW_PARTITIONS; partition++)
        view->owners[partition] = view->owners[partition - present];
}

static void code_followers(gw_codec *c, gw_view *view)
{
    static const gw_view_follower none[GW_PARTITIONS][GW_MAX_FOLLOWERS];
    bool any = memcmp(view->followers, none, sizeof none) != 0;
    gw_code_bool(c, &any);
    if (any)
        GW_CODE(c, view->followers);
}

static void code_head(gw_codec *c, gw_view *view)
{
    GW_CODE(c, view->job);
    GW_CODE(c, view->number);
    GW_CODE(c, view->epoch);
    gw_code_bool(c, &view->cramped);
    GW_CODE(c, view->barriers);
    gw_code_bool(c, &view->paused);
    GW_CODE(c, view->server_count);
    GW_CODE(c, view->trainer_count);
    GW_CODE(c, view->owners);
    code_followers(c, view);
    gw_code_require(c, view->server_count && view->server_count <= GW_MAX_SERVERS &&
                           view->trainer_count && view->trainer_count <= GW_MAX_TRAINERS);
}

static void code_members(gw_codec *c, const gw_view *view)
{
    for (gw_view_server *s = view->servers; s < view->servers + view->server_count; s++) {
        const char *address = s->address;
        gw_code_text(c, &address);
        if (!c->out)
            snprintf(s->address, sizeof s->address, "%s", address);
        GW_CODE(c, s->engines);
        GW_CODE(c, s->state);
        GW_CODE(c, s->host);
        gw_code_require(c, s->state <= GW_GONE);
    }
    for (gw_view_trainer *t = view->trainers; t < view->trainers + view->trainer_count; t++) {
        GW_CODE(c, t->incarnation);
        GW_CODE(c, t->presence);
        gw_code_bool(c, &t->initial);
        GW_CODE(c, t->site);
        gw_code_require(c, t->presence <= GW_DEAD);
    }
}

void gw_view_write(const gw_view *view, gw_buf *out)
{
    gw_codec codec = gw_writer(out);
    code_head(&codec, (gw_view *)view); /* a writer changes nothing */
    code_members(&codec, view);
}

bool gw_view_allocate(gw_view *view)
{
    if (!view->server_count || !view->trainer_count)
        return false;
    view->servers = calloc(view->server_count, sizeof *view->servers);
    view->trainers = calloc(view->trainer_count, sizeof *view->trainers);
    return view->servers && view->trainers;
}

bool gw_view_complete(gw_view *view)
{
    view->engine_count = gw_view_first_engine(view, view->server_count);
    bool valid = view->engine_count <= GW_PARTITIONS;
    for (const gw_view_server *s = view->servers; s < view->servers + view->server_count; s++)
        valid &= s->engines && s->engines <= GW_MAX_ENGINES;
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++)
        valid &= GW_MAX(view->owners[partition], GW_MAX(view->followers[partition][0].engine,
                                                        view->followers[partition][1].engine)) <
                 view->engine_count;
    return valid;
}

static gw_status read_members(gw_codec *codec, gw_view *view, gw_error *err)
{
    if (!codec->failed) {
        if (!gw_view_allocate(view))
            return gw_fail(err, GW_ERR_LIMIT, "out of memory for the job's view");
        code_members(codec, view);
    }
    if (codec->failed || codec->left || !gw_view_complete(view))
        return gw_fail(err, GW_ERR_TRANSPORT, "malformed view from the coordinator");
    return GW_OK;
}

gw_status gw_view_read(gw_bytes bytes, gw_view *view, gw_error *err)
{
    gw_codec codec = gw_reader(bytes);
    gw_view fresh = {0};
    code_head(&codec, &fresh);
    if (read_members(&codec, &fresh, err)) {
        gw_view_free(&fresh);
        return err->status;
    }
    gw_view_free(view);
    *view = fresh;
    return GW_OK;
}

void gw_view_free(gw_view *view)
{
    free(view->servers);
    free(view->trainers);
    view->servers = NULL;
    view->trainers = NULL;
}
