#include "tools/launcher/hints.h"

#include "common/base/text.h"

/* Appends `flag` and the quoted value, unless the value is empty. */
static void add_flag(char line[GW_ERROR_BYTES], const char *flag, const char *value)
{
    if (!*value)
        return;
    gw_append(line, GW_ERROR_BYTES, " %s", flag);
    gw_append_shell_word(line, GW_ERROR_BYTES, value);
}

void gw_hint_status(const gw_arguments *arguments, const char *address, const char *token_file)
{
    const gw_settings *settings = &arguments->settings;
    char flags[GW_ERROR_BYTES] = "";
    add_flag(flags, "--coordinator ", address);
    add_flag(flags, "--token-file ", token_file);
    add_flag(flags, "--tls-cert ", settings->net.tls_cert);
    add_flag(flags, "--tls-key ", settings->net.tls_key);
    add_flag(flags, "--tls-ca ", settings->net.tls_ca);
    gw_log(&arguments->log, GW_LOG_INFO, "to see this job: gradwire status%s%s", flags,
           settings->net.tls && !*settings->net.tls_cert ? " --tls" : "");
}

void gw_hint_join(const gw_arguments *arguments, const char *address, const char *token_file)
{
    const gw_settings *settings = &arguments->settings;
    char variables[GW_ERROR_BYTES] = "";
    add_flag(variables, "GW_COORDINATOR=", address);
    add_flag(variables, "GW_TOKEN_FILE=", token_file);
    add_flag(variables, "GW_TLS=", settings->net.tls && !*settings->net.tls_cert ? "true" : "");
    add_flag(variables, "GW_TLS_CERT=", settings->net.tls_cert);
    add_flag(variables, "GW_TLS_KEY=", settings->net.tls_key);
    add_flag(variables, "GW_TLS_CA=", settings->net.tls_ca);
    gw_log(&arguments->log, GW_LOG_INFO, "to add a trainer%s:%s COMMAND...",
           *token_file ? "" : ", with this job's GW_TOKEN", variables);
}
