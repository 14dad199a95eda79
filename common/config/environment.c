#include "common/config/environment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/site.h"

/* An empty variable counts as unset. */
static gw_status read_variable(gw_settings *settings, const char *name, const char *variable,
                               gw_error *err)
{
    const char *value = getenv(variable);
    if (!value || !gw_trim(&value) || gw_settings_given(settings, name) ||
        !gw_schema_set_typed(&gw_settings_table, settings, name, value, &settings->given, err))
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID, "in the variable %s: %s", variable, err->text);
}

static gw_status read_variables(gw_settings *settings, gw_error *err)
{
    for (size_t i = 0; i < gw_settings_table.count; i++) {
        const gw_setting *row = &gw_settings_table.rows[i];
        char variable[64];
        /* A secret's next row is its file. If a flag names that, it beats the secret's variable. */
        bool file_named = settings->given >> i & 2;
        gw_setting_variable(row, variable);
        if (!(row->flags & GW_SECRET && file_named) &&
            read_variable(settings, row->name, variable, err))
            return err->status;
    }
    return GW_OK;
}

/* A site's token names its rank, and beats the variables of a launcher, which is the site's own. */
static gw_status default_rank(gw_settings *settings, gw_error *err)
{
    static const char *const ranks[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    gw_site_id site = gw_site_of_token(settings->net.token);
    if (site.serial && !gw_settings_given(settings, "rank")) {
        settings->rank = site.rank;
        settings->given |=
            gw_schema_bit(&gw_settings_table, gw_schema_find(&gw_settings_table, "rank"));
    }
    for (size_t i = 0; i < GW_LENGTH(ranks); i++)
        if (read_variable(settings, "rank", ranks[i], err))
            return err->status;
    return GW_OK;
}

static void warn_of_unknown_variables(const gw_logger *log)
{
    for (char **entry = environ; entry && *entry; entry++) {
        int length = (int)strcspn(*entry, "=");
        bool known =
            strncmp(*entry, "GW_", 3) != 0 || (GW_FAULTS && !strncmp(*entry, "GW_FAULTS=", 10));
        for (size_t i = 0; i < gw_settings_table.count && !known; i++) {
            char variable[64];
            gw_setting_variable(&gw_settings_table.rows[i], variable);
            known = strncmp(*entry, variable, (size_t)length) == 0 && !variable[length];
        }
        if (!known)
            gw_log(log, GW_LOG_WARNING,
                   "ignoring the variable %.*s: `gradwire settings` lists the known ones", length,
                   *entry);
    }
}

/* Editors add a byte-order mark, spaces and line ends, none of which is part of the secret. */
static gw_status read_secret(const char *name, const char *path, char secret[GW_SETTING_TEXT],
                             gw_error *err)
{
    char text[GW_SETTING_TEXT + 1];
    if (*secret || !*path)
        return GW_OK;
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, GW_SETTING_TEXT, file) : 0;
    int code = !file || ferror(file) ? errno : 0;
    if (file)
        fclose(file);
    if (code)
        return gw_fail(err, GW_ERR_INVALID, "cannot read %s_file %s: %s", name, path,
                       gw_errno_text(code));
    if (length == GW_SETTING_TEXT || memchr(text, '\0', length))
        return gw_fail(err, GW_ERR_INVALID, "%s_file %s must be UTF-8 text of under %d bytes", name,
                       path, GW_SETTING_TEXT);
    text[length] = '\0';
    const char *line = text;
    length = gw_trim(&line);
    if (!length || strcspn(line, "\r\n") < length)
        return gw_fail(err, GW_ERR_INVALID, "%s_file %s must hold the %s as its only line", name,
                       path, name);
    snprintf(secret, GW_SETTING_TEXT, "%.*s", (int)length, line);
    return GW_OK;
}

gw_status gw_settings_read_environment(gw_settings *settings, gw_logger *log, gw_error *err)
{
    if (read_variables(settings, err))
        return err->status;
    log->level = settings->log_level;
    log->format = settings->log_format;
    warn_of_unknown_variables(log);
    if (read_secret("token", settings->net.token_file, settings->net.token, err) ||
        read_secret("etcd_password", settings->server.etcd_password_file,
                    settings->server.etcd_password, err))
        return err->status;
    return default_rank(settings, err);
}
