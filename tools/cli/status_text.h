/* A job's status in words. */
#ifndef GW_TOOLS_STATUS_TEXT_H
#define GW_TOOLS_STATUS_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* What matters most comes first. `brief` leaves out the tensors and most ranks of a large job. */
void gw_status_print(FILE *out, const json_t *job, bool brief);

#endif
