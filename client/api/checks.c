#include "client/api/checks.h"

#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "client/runtime/tensor.h"

gw_status gw_check_tensor(const gw_tensor *tensor, const char *call)
{
    return gw_check_client(tensor ? tensor->client : NULL, call);
}

gw_status gw_check_dense(const gw_tensor *tensor, const char *call)
{
    gw_status status = gw_check_tensor(tensor, call);
    if (!status && tensor && tensor->handle.spec.sparse)
        return gw_refuse(
            GW_ERR_INVALID,
            "%s is for dense tensors, and '%s' is a table; see gw_pull_rows() and gw_push_rows()",
            call, tensor->handle.spec.name);
    return status;
}

gw_status gw_check_weight(const gw_tensor *tensor, const char *call, double weight)
{
    if (weight == 0 || (weight >= GW_MIN_WEIGHT && weight <= GW_MAX_WEIGHT))
        return GW_OK;
    return gw_refuse(GW_ERR_INVALID, "%s on '%s' has weight %g; it must be 0, or between %g and %g",
                     call, tensor->handle.spec.name, weight, GW_MIN_WEIGHT, GW_MAX_WEIGHT);
}
