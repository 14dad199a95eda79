/*
 * Jobs with mode=rounds. Their engines run the real kernels, and the ledger works out each round's
 * model from the list of sites that the coordinator announces.
 */
#ifndef GW_SIM_ROUNDS_H
#define GW_SIM_ROUNDS_H

#include "tests/sim/world.h"

enum { SIM_MAX_SITES = 5, SIM_MAX_ROUNDS = 5 };

void sim_rounds_draw(void);

/* A message is about to be delivered. `from` is its sender's name in the log. */
void sim_rounds_observe(const char *from, const gw_msg *msg);

/* How many all-reduces every site makes at each place of the program. */
typedef struct sim_site_calls {
    uint32_t at_start, before_pull, after_pull;
} sim_site_calls;

sim_site_calls sim_rounds_calls(void);

/*
 * What a site uploads in one round. The weight also selects one of SIM_VARIANTS sets of values,
 * which have every other chunk in common.
 */
typedef struct sim_upload {
    uint64_t round;
    uint32_t rank, weight;
} sim_upload;

enum { SIM_VARIANTS = 3 };

void sim_initial_values(uint32_t tensor, void *values);

/* Turns the values that the site pulled into those that it pushes. */
void sim_train(sim_upload upload, uint32_t tensor, void *values);

void sim_upload_all_pushed(sim_upload upload); /* every push has been made, with no NaN */

/* Checks what the site was told. `excused`: the round closed while the site was in a barrier. */
void sim_upload_ended(const sim_process *site, sim_upload upload, gw_status status, bool excused);

/* Whether a round that has closed had fewer whole uploads than the quorum. */
bool sim_round_abandoned(uint64_t round);

/* Whether some round has counted an upload that this process made. */
bool sim_site_has_counted(const sim_process *site);

void sim_rounds_end(void);

/* A bit for each number of closed rounds after which the chunk has these values. */
uint32_t sim_rounds_of(uint32_t tensor, uint64_t chunk, const void *values);

#endif
