/* Kernels that the engines run in place of the arithmetic. They read and write tags. */
#ifndef GW_TESTS_SIM_LEDGER_KERNELS_H
#define GW_TESTS_SIM_LEDGER_KERNELS_H

#include "server/optim/kernels.h"

extern const gw_kernels sim_kernels;

#endif
