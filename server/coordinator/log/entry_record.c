#include "server/coordinator/log/entry_record.h"

#include "common/config/options.h"
#include "common/config/schema_value.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/log/record_fields.h"
#include "server/coordinator/tensors/catalog.h"

/*
 * A choice is stored as its word. Any other value is stored raw, since formatting it takes longer.
 */
static void code_option_value(gw_fields *f, const gw_setting *row, gw_options *options)
{
    void *value = (char *)options + row->offset;
    if (row->type == GW_TYPE_CHOICE) {
        const char *word = row->choices[*(uint32_t *)value];
        gw_field_text(f, 2, &word);
        gw_fields_require(f, !gw_fields_reading(f) || gw_setting_read(row, word, value));
    } else if (row->type == GW_TYPE_WORD || row->type == GW_TYPE_TEXT) {
        gw_field_array(f, 2, value, gw_setting_size(row));
    } else {
        (row->type == GW_TYPE_BOOL ? gw_field_bool : gw_field_raw)(f, 2, value,
                                                                   gw_setting_size(row));
    }
}

/* Returns the bit of the row that it wrote or read. */
static gw_row_set code_option(gw_fields *outer, uint8_t number, const gw_setting *row,
                              gw_options *options)
{
    gw_fields f = gw_field_open(outer, number);
    const char *name = row ? row->name : NULL;
    gw_field_text(&f, 1, &name);
    row = row ? row : gw_schema_find(&gw_options_table, name);
    gw_fields_require(&f, row);
    if (row)
        code_option_value(&f, row, options);
    gw_field_close(outer, &f);
    return row ? gw_schema_bit(&gw_options_table, row) : 0;
}

/*
 * A list of settings by name: those that differ from `base`, or with no base all that the rule
 * takes. A setting that the state lacks reads as the default of the stored rule.
 */
static void code_options(gw_fields *f, uint8_t number, gw_options *options, const gw_options *base)
{
    const gw_schema *table = &gw_options_table;
    if (!gw_fields_reading(f)) {
        gw_row_set which = base ? gw_options_diff(options, base)
                                : gw_options_of_rule(options->rule) | gw_options_chosen(options);
        for (const gw_setting *row = table->rows; row < table->rows + table->count; row++)
            if (which & gw_schema_bit(table, row))
                code_option(f, number, row, options);
        return;
    }
    gw_options stored = {0};
    gw_row_set named = 0, none;
    gw_error ignored;
    while (gw_field_follows(f, number))
        named |= code_option(f, number, NULL, &stored);
    if (base)
        *options = *base;
    else
        gw_fields_require(f, !gw_options_read("", (gw_rule)stored.rule, options, &none, &ignored));
    gw_options_copy(options, &stored, named);
}

static void code_spec(gw_fields *outer, uint8_t number, gw_spec *spec)
{
    gw_fields f = gw_field_open(outer, number);
    gw_error ignored;
    gw_field_owned(&f, 1, (char **)&spec->name);
    GW_FIELD_UP_TO(&f, 2, spec->dtype, GW_UNKNOWN_DTYPE - 1);
    GW_FIELD_UP_TO(&f, 3, spec->ndim, GW_MAX_DIMS);
    gw_field_raw(&f, 4, spec->shape, spec->ndim * sizeof *spec->shape);
    GW_FIELD(&f, 5, spec->sparse);
    code_options(&f, 6, &spec->options, NULL);
    GW_FIELD(&f, 7, spec->stored);
    gw_fields_require(&f, !gw_fields_reading(&f) || !gw_spec_check(spec, &ignored));
    gw_field_close(outer, &f);
}

/* The step and hyperparameters of a tensor in the checkpoint that it is restored from. */
static void code_restored_position(gw_fields *outer, uint8_t number, gw_entry *entry)
{
    gw_fields f = gw_field_open(outer, number);
    gw_options in_force = entry->spec.options;
    in_force.hyper = entry->snapshot.hyper;
    if (entry->state == GW_UNMADE) /* once it is made, saves overwrite this step */
        GW_FIELD(&f, 1, entry->snapshot.step);
    code_options(&f, 2, &in_force, &entry->spec.options);
    entry->snapshot.hyper = in_force.hyper;
    gw_field_close(outer, &f);
}

_Static_assert(GW_WANT_TO_OFFER == 0 && GW_WANT_TO_PUSH == 1 && GW_WANT_TO_READ == 2,
               "gw_tensor_use.want is stored by number");

/*
 * There is a use for each rank and tensor, so each is packed into a byte, followed by any request.
 */
static void code_uses(gw_fields *outer, uint8_t number, const gw_coordinator *c, gw_entry *entry)
{
    gw_fields f = gw_field_open(outer, number);
    gw_codec *codec = &f.codec;
    for (gw_tensor_use *s = entry->uses;
         s < entry->uses + c->members.trainer_count && !codec->failed; s++) {
        uint8_t bits = (uint8_t)(s->holds | s->asked << 1 | (s->request != 0) << 2 | s->want << 3);
        GW_CODE(codec, bits);
        if (bits & 4)
            GW_CODE(codec, s->request);
        s->holds = bits & 1;
        s->asked = bits & 2;
        s->want = bits >> 3;
    }
    gw_code_require(codec, !codec->left);
    gw_field_close(outer, &f);
}

static void code_write(gw_fields *outer, uint8_t number, gw_coordinator *c, gw_entry *entry,
                       uint32_t rank)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD_UP_TO(&f, 1, rank, c->members.trainer_count - 1);
    if (!f.codec.failed) {
        gw_open_write *write = &entry->uses[rank].write;
        GW_FIELD(&f, 2, write->plane);
        GW_FIELD(&f, 3, write->held_request);
        GW_FIELD(&f, 4, write->under_way);
        if (gw_fields_reading(&f) && write->held_request) /* so that the next review answers it */
            c->catalog.holds_rows = true;
    }
    gw_field_close(outer, &f);
}

/* A list of the writes that are under way. */
static void code_writes(gw_fields *f, uint8_t number, gw_coordinator *c, gw_entry *entry)
{
    while (gw_fields_reading(f) && gw_field_follows(f, number))
        code_write(f, number, c, entry, 0);
    for (uint32_t rank = 0; !gw_fields_reading(f) && rank < c->members.trainer_count; rank++)
        if (entry->uses[rank].write.plane || entry->uses[rank].write.held_request)
            code_write(f, number, c, entry, rank);
}

static void code_entry(gw_fields *f, gw_coordinator *c, gw_entry *entry)
{
    bool waiting = gw_linked(&entry->waiting);
    code_spec(f, 1, &entry->spec);
    code_options(f, 2, &entry->original, &entry->spec.options);
    GW_FIELD_ENUM(f, 3, entry->state, GW_UNMADE, GW_MAKING, GW_MADE, GW_DROPPED);
    GW_FIELD_UP_TO(f, 4, entry->declarer, c->members.trainer_count - 1);
    GW_FIELD_UP_TO(f, 5, entry->root, c->members.trainer_count - 1);
    GW_FIELD_STATUS(f, 6, entry->create_status);
    GW_FIELD(f, 7, entry->unanswered);
    GW_FIELD(f, 8, entry->attempt);
    GW_FIELD(f, 9, entry->from_model);
    GW_FIELD(f, 10, entry->from_checkpoint);
    gw_fields_require(f, c->catalog.restore.path || !(entry->from_checkpoint || entry->from_model));
    GW_FIELD(f, 11, entry->has_values);
    GW_FIELD(f, 12, entry->supplying);
    GW_FIELD(f, 13, waiting);
    if (waiting)
        gw_list_add(&c->catalog.waiting, &entry->waiting);
    gw_field_owned(f, 14, &entry->create_error);
    if (entry->from_checkpoint)
        code_restored_position(f, 15, entry);
    code_uses(f, 16, c, entry);
    GW_FIELD(f, 17, entry->first_step);
    GW_FIELD(f, 18, entry->saved_step);
    GW_FIELD(f, 19, entry->training);
    GW_FIELD(f, 20, entry->unrestored);
    GW_FIELD(f, 21, entry->read_by_name);
    GW_FIELD(f, 22, entry->pending);
    GW_FIELD(f, 23, entry->leased);
    gw_field_owned(f, 24, &entry->restored_as);
    gw_field_owned(f, 25, &entry->target);
    GW_FIELD(f, 26, entry->serial);
    GW_FIELD(f, 27, entry->half_written);
    code_writes(f, 28, c, entry);
}

void gw_code_stored_entry(gw_fields *f, gw_coordinator *c, uint32_t id)
{
    gw_fields_require(f, id < gw_entry_count(&c->catalog));
    if (gw_fields_reading(f) && !f->codec.failed)
        gw_fields_require(f, gw_catalog_reset_entry(&c->catalog, id, f->codec.left > 0));
    if (!f->codec.failed && gw_entry_at(&c->catalog, id))
        code_entry(f, c, gw_entry_at(&c->catalog, id));
}
