/* A site: the real core, and a program that trains, uploads and pulls until its last round. */
#ifndef GW_TESTS_SIM_SITE_H
#define GW_TESTS_SIM_SITE_H

#include "tests/sim/world.h"

void sim_site_start(uint32_t rank);
void sim_site_abort(sim_process *process);

#endif
