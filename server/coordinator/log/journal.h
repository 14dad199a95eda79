/*
 * Has the host store what has changed, one write at a time, and then sends what was held back for
 * that write: numbered messages, ADMITs, ENDs and acknowledgements. So a coordinator that can be
 * replaced says nothing that its successor would not know.
 */
#ifndef GW_SERVER_COORDINATOR_LOG_JOURNAL_H
#define GW_SERVER_COORDINATOR_LOG_JOURNAL_H

typedef struct gw_coordinator gw_coordinator;

typedef struct gw_journal gw_journal;

/* NULL if memory ran out. free() releases it. */
gw_journal *gw_journal_new(void);

/* Sends the ADMITs and ENDs whose state is stored, and starts the next write if one is due. */
void gw_journal_review(gw_coordinator *c);

/* The write under way has ended, so its messages are released. */
void gw_journal_on_stored(gw_coordinator *c);

#endif
