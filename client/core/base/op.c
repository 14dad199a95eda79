#include "client/core/base/op.h"

void gw_op_finish(gw_op *op, gw_status status, const char *text)
{
    gw_list_remove(&op->link);
    op->status = status;
    op->failure = status ? strdup(text) : NULL;
    op->done(op);
}
