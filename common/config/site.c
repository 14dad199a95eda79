#include "common/config/site.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/settings.h"

#define PREFIX "site-"

gw_words gw_site_name(gw_site_id site)
{
    gw_words name;
    snprintf(name.text, sizeof name.text, PREFIX "%" PRIu32 "-%08" PRIx32, site.rank, site.serial);
    return name;
}

/* A name has one spelling, so printing it again finds whatever strtoul() lets through. */
const char *gw_site_parse(const char *text, gw_site_id *site)
{
    char *rest;
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return NULL;
    gw_site_id read = {.rank = (uint32_t)strtoul(text + strlen(PREFIX), &rest, 10)};
    if (*rest != '-')
        return NULL;
    read.serial = (uint32_t)strtoul(rest + 1, NULL, 16);
    gw_words name = gw_site_name(read);
    size_t length = strlen(name.text);
    if (!read.serial || read.rank >= GW_MAX_TRAINERS || strncmp(text, name.text, length) != 0)
        return NULL;
    *site = read;
    return text + length;
}

gw_site_id gw_site_of_token(const char *token)
{
    gw_site_id site;
    const char *rest = gw_site_parse(token, &site);
    return rest && *rest == '-' && strlen(rest + 1) == GW_SITE_SECRET_DIGITS ? site
                                                                             : (gw_site_id){0};
}
