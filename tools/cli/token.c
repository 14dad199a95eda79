#include "tools/cli/token.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/config/arguments.h"
#include "common/transport/auth.h"
#include "server/runtime/site_list.h"

static gw_status read_rank(const gw_arguments *arguments, uint32_t *rank, gw_error *err)
{
    gw_settings parsed = {0};
    if (!*arguments->settings.server.site_list || !*arguments->operands)
        return gw_fail(err, GW_ERR_INVALID, "name the list, with --site-list FILE, and a rank");
    if (gw_schema_set_typed(&gw_settings_table, &parsed, "rank", *arguments->operands,
                            &parsed.given, err))
        return err->status;
    *rank = (uint32_t)parsed.rank;
    return GW_OK;
}

/* Sets `site->serial` to that of the rank's current token, or to 0 if it has none. */
static gw_status look_up(const char *list, gw_site_id *site, gw_error *err)
{
    static uint32_t serials[GW_MAX_TRAINERS];
    gw_status status = gw_site_list_read(list, serials, GW_MAX_TRAINERS, err);
    site->serial = serials[site->rank];
    return status;
}

static gw_status issue(const gw_arguments *arguments, gw_site_id site, gw_error *err)
{
    const gw_settings *settings = &arguments->settings;
    gw_words token;
    if (!*settings->net.token || gw_site_of_token(settings->net.token).serial)
        return gw_fail(
            err, GW_ERR_INVALID,
            "a site's token is made from the job's: put that in GW_TOKEN or --token-file");
    if (!access(settings->server.site_list, F_OK) &&
        look_up(settings->server.site_list, &site, err))
        return err->status;
    gw_site_id old = site;
    while (!site.serial || site.serial == old.serial)
        if (gw_random(&site.serial, sizeof site.serial, err))
            return err->status;
    if (gw_derive_site_token(settings->net.token, site, &token, err) ||
        gw_site_list_add(settings->server.site_list, GW_SITE_ISSUED, site, err))
        return err->status;
    if (old.serial)
        gw_log(&arguments->log, GW_LOG_INFO, "%s replaces %s", gw_site_name(site).text,
               gw_site_name(old).text);
    if (puts(token.text) < 0 || fflush(stdout))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot print the token: %s; issue another",
                       gw_errno_text(errno));
    return GW_OK;
}

static gw_status withdraw(const gw_arguments *arguments, gw_site_id site, gw_error *err)
{
    const char *list = arguments->settings.server.site_list;
    if (look_up(list, &site, err))
        return err->status;
    if (!site.serial)
        return gw_fail(err, GW_ERR_REFUSED, "rank %u has no token in %s", site.rank, list);
    if (gw_site_list_add(list, GW_SITE_WITHDRAWN, site, err))
        return err->status;
    gw_log(&arguments->log, GW_LOG_INFO, "withdrew %s", gw_site_name(site).text);
    return GW_OK;
}

static int run(const gw_command *command,
               gw_status (*act)(const gw_arguments *, gw_site_id, gw_error *), int argc,
               char **argv)
{
    gw_arguments arguments;
    gw_site_id site = {0};
    gw_error err;
    if (!gw_arguments_read(&arguments, command, argc, argv, NULL))
        return arguments.exit_status;
    if (read_rank(&arguments, &site.rank, &err) || act(&arguments, site, &err))
        return gw_failure(&arguments, &err);
    return GW_EXIT_OK;
}

static int run_issue(const gw_command *command, int argc, char **argv)
{
    return run(command, issue, argc, argv);
}

static int run_withdraw(const gw_command *command, int argc, char **argv)
{
    return run(command, withdraw, argc, argv);
}

const gw_command gw_cmd_token_issue = {
    .name = "token issue",
    .summary = "make a token for one site of a federated job",
    .synopses = {{"gradwire token issue --site-list FILE RANK", NULL}},
    .about =
        "Prints a token that lets one site be the trainer of RANK and nothing else, and adds\n"
        "its name to the list. It replaces the rank's earlier one. The job's token must be in\n"
        "GW_TOKEN or a file.",
    .roles = GW_FOR_ISSUER,
    .max_operands = 1,
    .run = run_issue,
};

const gw_command gw_cmd_token_withdraw = {
    .name = "token withdraw",
    .summary = "shut that site out",
    .synopses = {{"gradwire token withdraw --site-list FILE RANK", NULL}},
    .about = "Withdraws the token of RANK. A running job evicts the site that joined with it.",
    .roles = GW_FOR_ISSUER,
    .max_operands = 1,
    .run = run_withdraw,
};
