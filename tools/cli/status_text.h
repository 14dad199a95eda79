/* Prints a job's status (server/runtime/job_status.h) as text, for people. */
#ifndef GW_TOOLS_CLI_STATUS_TEXT_H
#define GW_TOOLS_CLI_STATUS_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Prints the most important first. `brief` leaves out the tensors and most ranks of a large job. */
void gw_status_print(FILE *out, const json_t *job, bool brief);

#endif
