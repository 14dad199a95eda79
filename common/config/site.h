/*
 * A site is a trainer under mode=rounds, and may have a token of its own, such as
 * "site-3-8f3a2c1d-SECRET". That is its name, and then a secret derived from the name and the job's
 * token. Whoever has the job's token can thus check a site's without a list.
 */
#ifndef GW_COMMON_CONFIG_SITE_H
#define GW_COMMON_CONFIG_SITE_H

#include "common/base/text.h"

enum { GW_SITE_SECRET_DIGITS = 64 };

typedef struct gw_site_id {
    uint32_t rank;
    uint32_t serial; /* tells the rank's tokens apart; 0 stands for the job's own token */
} gw_site_id;

static inline bool gw_site_equal(gw_site_id a, gw_site_id b)
{
    return a.rank == b.rank && a.serial == b.serial;
}

/* The site's name, such as "site-3-8f3a2c1d". It is no secret. */
gw_words gw_site_name(gw_site_id site);

/* Reads a name at the start of `text`. Returns what follows it, or NULL. */
const char *gw_site_parse(const char *text, gw_site_id *site);

/* The site whose token this is, or all zeros if it is not a site's. */
gw_site_id gw_site_of_token(const char *token);

#endif
