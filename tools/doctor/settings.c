#include "tools/doctor/settings.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/transport/bind.h"
#include "common/transport/tls/tls.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/start.h"

/*
 * With a peer or a coordinator named, this host may be a trainer's. Its certificate is then not
 * checked as a server's would be, and is left for the handshake to judge.
 */
static void check_tls(gw_check_context *context)
{
    const gw_settings *settings = context->settings;
    bool calls = context->peer || *settings->net.coordinator;
    gw_tls *tls;
    gw_error err;
    if (!*settings->net.tls_cert && !*settings->net.token) {
        gw_find(context, GW_GRADE_FAILED,
                "set GW_TOKEN or token_file, or tls_cert and tls_ca; only `gradwire run` makes a "
                "token itself",
                "tls=true has no key");
        return;
    }
    if (gw_tls_open(settings, calls ? GW_TLS_CALLER : GW_TLS_LISTENER, &tls, &err) ||
        (!calls && gw_tls_check_own(tls, &err)))
        gw_find_error(context, GW_GRADE_FAILED, "correct tls_cert, tls_key or tls_ca", "", &err);
    else
        gw_find(context, GW_GRADE_OK, NULL, "TLS is keyed by %s",
                *settings->net.tls_cert ? settings->net.tls_cert : "the token");
    gw_tls_close(tls);
}

/*
 * Tries to write in `path`, or in its nearest existing parent: a job makes up to `levels` missing
 * ones.
 */
static void check_directory(gw_check_context *context, const char *name, const char *path,
                            int levels)
{
    char copy[GW_SETTING_TEXT], probe[GW_SETTING_TEXT + 32], *existing = copy;
    snprintf(copy, sizeof copy, "%s", path);
    while (levels-- && access(existing, F_OK) && errno == ENOENT)
        existing = dirname(existing);
    snprintf(probe, sizeof probe, "%s/.gradwire-doctor-XXXXXX", existing);
    if (mkdtemp(probe) && rmdir(probe) == 0)
        gw_find(context, GW_GRADE_OK, NULL, "%s=%s can be written", name, path);
    else
        gw_find(context, GW_GRADE_FAILED, "name a directory that this user may write to",
                "%s=%s cannot be written: %s", name, path, gw_errno_text(errno));
}

static void check_start(gw_check_context *context)
{
    const gw_logger quiet = {.level = GW_LOG_OFF};
    gw_ckpt *checkpoint;
    gw_error err;
    if (gw_ckpt_open_start(context->settings, &quiet, &checkpoint, &err))
        gw_find(context, GW_GRADE_FAILED, "correct restore, resume or checkpoint_dir", "%s",
                err.text);
    if (!checkpoint)
        return;
    gw_find(context, GW_GRADE_OK, NULL, "the job would start from %s", gw_ckpt_path(checkpoint));
    gw_ckpt_close(checkpoint);
}

void gw_check_settings(gw_check_context *context)
{
    const gw_settings *settings = context->settings;
    if (*settings->net.token && strlen(settings->net.token) < GW_MIN_TOKEN_BYTES)
        gw_find(context, GW_GRADE_WARNING, "make one with `openssl rand -hex 32`",
                "the token has under %d bytes, so a job takes it only on loopback",
                GW_MIN_TOKEN_BYTES);
    if (settings->net.tls)
        check_tls(context);
    if (*settings->timeline)
        check_directory(context, "timeline", settings->timeline, 1);
    if (*settings->job.checkpoint_dir)
        check_directory(context, "checkpoint_dir", settings->job.checkpoint_dir, GW_SETTING_TEXT);
    else if (settings->job.resume || settings->job.checkpoint_every)
        gw_find(context, GW_GRADE_FAILED, "set checkpoint_dir", "%s has no directory",
                settings->job.resume ? "resume" : "checkpoint_every");
    check_start(context);
}
