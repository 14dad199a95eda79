/* Reads and checks the header of a safetensors file. */
#ifndef GW_SERVER_CHECKPOINT_SAFETENSORS_READ_H
#define GW_SERVER_CHECKPOINT_SAFETENSORS_READ_H

#include "server/checkpoint/safetensors.h"

/* On success the caller frees the header. */
gw_status gw_st_read(const gw_file *file, gw_st_header *header, gw_error *err);
void gw_st_free(gw_st_header *header);
const gw_st_entry *gw_st_find(const gw_st_header *header, const char *name);

#endif
