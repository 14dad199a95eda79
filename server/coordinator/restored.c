/*
 * Judging a restore. A name that differs between the program and what was stored would train from
 * other values than the user asked for, with no other sign of it.
 */
#include "server/coordinator/saving.h"

enum { NAMES_SHOWN = 4, LIST_BYTES = 256 };

typedef struct name_list {
    uint32_t count;
    char text[LIST_BYTES];
} name_list;

static void add_name(name_list *list, const char *name)
{
    if (list->count++ < NAMES_SHOWN)
        gw_append(list->text, sizeof list->text, "%s'%.56s'", list->count > 1 ? ", " : "", name);
}

static void describe(const name_list *list, const char *heading, gw_error *err)
{
    gw_append(err->text, sizeof err->text, " %s: %s", heading, list->count ? list->text : "none");
    if (list->count > NAMES_SHOWN)
        gw_append(err->text, sizeof err->text, " and %u more", list->count - NAMES_SHOWN);
    gw_append(err->text, sizeof err->text, ".");
}

/* Most programs cannot use a model's entries of the types that no tensor has. */
static bool is_undeclared(const gw_coordinator *c, const gw_entry *entry)
{
    uint32_t dtype = entry->spec.dtype;
    bool declarable = gw_dtype_is_float(dtype) || (dtype == GW_I64 && gw_in_rounds(c));
    return !entry->claimed &&
           (entry->inherited || (entry->in_model && entry->state == GW_UNMADE && declarable));
}

/*
 * A mean that was given no first values has none that a restore could have replaced. Checkpoints of
 * gradwire 0.3, which have no id, could not hold stored arrays.
 */
static bool is_unrestored(const gw_coordinator *c, const gw_entry *entry)
{
    if (entry->spec.stored && !c->config.restore_is_model && !c->saver.parent)
        return false;
    return entry->unrestored && entry->state != GW_UNMADE && (entry->spec.sparse || entry->attempt);
}

/* Until a job has `trained` it may declare more, or only read, and as little as it likes. */
void gw_restore_judge(gw_coordinator *c, bool trained)
{
    name_list undeclared = {0}, unrestored = {0};
    if (!c->restore_path || c->restore_judged)
        return;
    GW_EACH_ENTRY (entry, c) {
        if (gw_spec_is_bookkeeping(&entry->spec))
            continue;
        if (is_undeclared(c, entry))
            add_name(&undeclared, entry->spec.name);
        else if (is_unrestored(c, entry))
            add_name(&unrestored, entry->spec.name);
    }
    c->restore_judged = trained || unrestored.count;
    if (!unrestored.count && (!undeclared.count || !trained))
        return;
    gw_error lists = {GW_ERR_MISMATCH, ""};
    describe(&undeclared, "Stored, but not declared", &lists);
    describe(&unrestored, "Declared, but not stored", &lists);
    if (c->settings->restore_partial)
        gw_log(c->config.log, GW_LOG_INFO, "%s is restored in part.%s", c->restore_path,
               lists.text);
    else
        gw_coordinator_fail(c, lists.status,
                            "the trainers' tensors are not those of %.200s.%s Make the names "
                            "agree, or pass --restore-partial to train the rest from their first "
                            "values",
                            c->restore_path, lists.text);
}
