#include "perf/step/options.h"

#include <string.h>

#include "perf/step/models.h"

const char *const gw_step_memories[] = {"gw_alloc", "ordinary", NULL};

/* With the usual eps, adaptive rules move by lr whatever the gradient, which would hide errors. */
void gw_step_settings(const gw_step_options *options, char out[GW_STEP_SETTINGS])
{
    bool adaptive = gw_rule_takes(options->rule, GW_RULE_SETTING_eps);
    bool has_eps = strncmp(options->tensor_settings, "eps=", 4) == 0 ||
                   strstr(options->tensor_settings, " eps=");
    snprintf(out, GW_STEP_SETTINGS, "rule=%s%s%s%s", gw_rule_names[options->rule],
             adaptive && !has_eps ? " eps=1" : "", *options->tensor_settings ? " " : "",
             options->tensor_settings);
}

void gw_step_lengths(const gw_step_options *options, uint64_t size, uint64_t *lengths)
{
    uint64_t count = size / gw_dtype_size((gw_dtype)options->dtype);
    gw_tensor_list model;
    gw_model_tensors(options->flat ? GW_NO_MODEL : (gw_model_name)options->model, &model);
    for (uint64_t i = 0; i < options->tensors; i++)
        lengths[i] = i < model.count ? model.elements[i]
                                     : count / options->tensors + (i < count % options->tensors);
}
