/* The socket on which MPICH's launcher answers a task. */
#ifndef GW_TOOLS_LAUNCHER_PMI_H
#define GW_TOOLS_LAUNCHER_PMI_H

#include <stdbool.h>
#include <stddef.h>

/* Gets the name of this launch. Returns whether the launcher was asked, answered or not. */
bool gw_pmi_ask_name(char *name, size_t size);

/*
 * For after a question, once the trainer has ended. MPICH kills the other tasks when one that has
 * used the socket exits without this.
 */
void gw_pmi_finalize(void);

#endif
