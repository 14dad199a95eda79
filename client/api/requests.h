/* The calls that wait for a request. gradwire.h declares the public ones. */
#ifndef GW_CLIENT_API_REQUESTS_H
#define GW_CLIENT_API_REQUESTS_H

#include <gradwire.h>

/*
 * For the Python package, which waits in slices: says that the wait has no time limit, so that the
 * library fails a request that could never end.
 */
void gw_request_mark_blocked(gw_request *request);

#endif
