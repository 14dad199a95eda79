/*
 * The history of every chunk. In place of numbers, each element holds a mark, which names a
 * gradient, a set of first values, a partial sum or a version, and the element's own index. The
 * engines run kernels that read and write marks, and so every sum shows who is in it.
 */
#ifndef GW_SIM_LEDGER_H
#define GW_SIM_LEDGER_H

#include "server/rules/rules.h"

typedef uint32_t sim_mark; /* never 0 */

#define SIM_NO_NAN UINT64_MAX

extern const gw_kernels sim_kernels;

void sim_ledger_begin(void);

/* Checks what can only be known at the end: the weight of NULL gradients. */
void sim_ledger_end(void);

void sim_offer_first_values(uint32_t tensor, void *values);

/* Fills `gradient`, which may be NULL, with a NaN at `nan_at`. */
sim_mark sim_make_gradient(uint32_t tensor, uint32_t rank, float weight, uint64_t nan_at,
                           void *gradient);

/* The push ended with GW_OK, GW_ERR_NONFINITE or, having missed some chunks, GW_ERR_LATE. */
void sim_check_push(sim_mark gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool founder);

/* A gradient in two phases hears of its NaN in the first. */
gw_status sim_staged_status(sim_mark gradient);
void sim_check_staged(sim_mark gradient, gw_status status);
void sim_check_discarded(sim_mark gradient);

/* Every trainer that is in step must be told the same. */
void sim_check_norm(uint32_t tensor, uint64_t step, double norm);

/* Whether the chunk is whole, and if so which version it is. */
sim_mark sim_read_version(uint32_t tensor, uint64_t chunk, const void *values);

/* Under async: whether the gradient is in the version, or changes nothing in that chunk. */
bool sim_version_has(sim_mark version, uint64_t chunk, sim_mark gradient);

/* Checks that a version includes no step from `step` on. */
void sim_check_older(sim_mark version, uint64_t step);

/* Checks that a version includes every step below `step`, and if `exactly`, no other. */
void sim_check_version(uint32_t tensor, uint64_t chunk, sim_mark version, uint64_t step,
                       bool exactly);

#endif
