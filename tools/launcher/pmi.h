/*
 * The little that `gradwire run` needs of PMI, the protocol in which a task talks to MPICH's mpirun
 * over the socket in PMI_FD.
 */
#ifndef GW_TOOLS_LAUNCHER_PMI_H
#define GW_TOOLS_LAUNCHER_PMI_H

#include <stdbool.h>
#include <stddef.h>

/* Gets the name of this launch. Returns whether the launcher was asked, answered or not. */
bool gw_pmi_ask_name(char *name, size_t size);

/*
 * Call this after gw_pmi_ask_name(), once the trainer has ended. MPICH kills the other tasks when
 * one that has used the socket exits without it.
 */
void gw_pmi_finalize(void);

#endif
