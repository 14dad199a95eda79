#include "server/runtime/job_status.h"

#include <stdlib.h>
#include <string.h>

#include "common/transport/query.h"

gw_status gw_job_status_parse(const char *answer, json_t **job, gw_error *err)
{
    *job = json_loads(answer, 0, NULL);
    return *job ? GW_OK : gw_fail(err, GW_ERR_TRANSPORT, "the coordinator's answer is not JSON");
}

gw_status gw_job_status_fetch(const gw_settings *settings, json_t **job, gw_error *err)
{
    char *answer = NULL;
    *job = NULL;
    if (gw_query(settings, &(gw_msg){.type = GW_MSG_STATUS}, &answer, err))
        return err->status;
    gw_status status = gw_job_status_parse(answer, job, err);
    free(answer);
    return status;
}

double gw_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *gw_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool gw_lists_at(const json_t *object, const char *key, const char *name)
{
    const json_t *item;
    size_t i;
    json_array_foreach (json_object_get(object, key), i, item)
        if (json_is_string(item) && strcmp(json_string_value(item), name) == 0)
            return true;
    return false;
}

bool gw_is_in_state(const json_t *object, const char *wanted)
{
    return strcmp(gw_text_at(object, "state"), wanted) == 0;
}
