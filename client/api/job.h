/*
 * The calls that concern the whole job. gradwire.h declares the public ones, and these are for the
 * Python package.
 */
#ifndef GW_CLIENT_API_JOB_H
#define GW_CLIENT_API_JOB_H

#include <gradwire.h>

#include "common/os/log.h"

/* Whether this trainer has been in the job since its start, and is no replacement. */
bool gw_is_initial(const gw_client *client);
const gw_logger *gw_client_log(const gw_client *client);

#endif
