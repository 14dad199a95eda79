/*
 * A site's token, such as "site-3-8f3a2c1d-SECRET": its name, and then a secret that the job's
 * token yields for that name. Whoever has the job's token can so check one without a list.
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

/* "site-3-8f3a2c1d", which is no secret. */
gw_words gw_site_name(gw_site_id site);

/* Reads a name at the start of `text`. Returns what follows it, or NULL. */
const char *gw_site_parse(const char *text, gw_site_id *site);

/* All zeros for a token that is no site's. */
gw_site_id gw_site_of_token(const char *token);

#endif
