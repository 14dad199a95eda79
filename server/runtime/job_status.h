/*
 * Asking a running job for its status, the JSON that `gradwire status --json` prints, and reading
 * values out of it.
 */
#ifndef GW_SERVER_RUNTIME_JOB_STATUS_H
#define GW_SERVER_RUNTIME_JOB_STATUS_H

#include <jansson.h>

#include "common/config/settings.h"

/* Asks the coordinator that `settings` name. On success the caller releases `*job`. */
gw_status gw_job_status_fetch(const gw_settings *settings, json_t **job, gw_error *err);

/* The same from the text of an answer to GW_MSG_STATUS. */
gw_status gw_job_status_parse(const char *answer, json_t **job, gw_error *err);

/* These give a member of `object`, or 0 or "" if it has none or `object` is NULL. */
double gw_number_at(const json_t *object, const char *key);
const char *gw_text_at(const json_t *object, const char *key);

/* Whether the member `key` is an array that has `name`, as "transports" may have "tcp". */
bool gw_lists_at(const json_t *object, const char *key, const char *name);

/* Whether the "state" of a job, a trainer or a server is `wanted`, such as "live". */
bool gw_is_in_state(const json_t *object, const char *wanted);

#endif
