/* The versions that each chunk has gone through, and checks of a chunk that has been read. */
#ifndef GW_TESTS_SIM_LEDGER_VERSIONS_H
#define GW_TESTS_SIM_LEDGER_VERSIONS_H

#include "tests/sim/ledger/tags.h"

void sim_versions_begin(void);

/* Fills the buffer that one trainer gives to gw_init_values(). Only one such offer may win. */
void sim_offer_initial_values(uint32_t tensor, void *values);

/* Checks that the chunk is whole, and returns its version or write. Fresh state gives 0. */
sim_tag sim_read_chunk(uint32_t tensor, uint64_t chunk, sim_part part, const void *data);

/* An owner has the version, so it is checked and joins the chunk's history for good. */
void sim_confirm_version(sim_tag version, uint64_t chunk);

/* sim_read_chunk() and sim_confirm_version(), for data that came from an owner. */
sim_tag sim_read_part(uint32_t tensor, uint64_t chunk, sim_part part, const void *data);

/* From now on, it is a violation if the tensor changes in a step below `step`. */
void sim_close_steps(uint32_t tensor, uint64_t step);

/* Checks that a synchronous gradient is in no other step than this one. */
void sim_note_step(sim_record *gradient, uint64_t step);

/* The chunk's newest version from a step below `step`, or 0. */
sim_tag sim_version_before(uint32_t tensor, uint64_t chunk, uint64_t step);

/* Whether a chunk's values and its optimizer state go together. */
bool sim_same_step(sim_tag values, sim_tag state);

/* Whether some chunk of a tensor with rule=average has had no gradient in steps below `step`. */
bool sim_lacks_values(uint32_t tensor, uint64_t step);

/* Under async: whether the gradient is in the version, or changes nothing in that chunk. */
bool sim_version_has(sim_tag version, uint64_t chunk, sim_tag gradient);

/* Checks that a version includes no step from `step` on. */
void sim_check_older(sim_tag version, uint64_t step);

/* Checks that a version includes every step below `step`, and if `exactly`, no other. */
void sim_check_version(uint32_t tensor, uint64_t chunk, sim_tag version, uint64_t step,
                       bool exactly);

#endif
