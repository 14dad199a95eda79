/*
 * Buffers for chunks that travel in a narrower type than the caller's: fp16 or bf16 under `wire`,
 * and int8 under `compress`. Each lane keeps its own. A result of false means that memory ran out.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_NARROW_H
#define GW_CLIENT_CORE_CONNECTIONS_NARROW_H

#include "client/core/connections/parts.h"

/* Points the payload at a buffer of chunk_size / 2 bytes, for the caller to fill. */
bool gw_narrow_buffer(gw_part *part, gw_payload *payload);

/* Replaces the payload's fp32 numbers with a copy in the tensor's wire type. */
bool gw_narrow_payload(gw_part *part, uint32_t elements, gw_payload *payload);

/* Takes the cookie of any sent payload, frees its buffer if it has one, and returns its part. */
gw_part *gw_narrow_sent(gw_trainer_lane *lane, void *cookie);

/* Gives an arriving chunk a buffer to land in. */
bool gw_narrow_place(gw_part *part, uint64_t chunk, gw_span *span);

/* Widens that chunk into `values`, and frees the buffer. */
void gw_narrow_arrived(gw_part *part, uint64_t chunk, float *values, uint32_t elements);

/* For when the lane's connection has closed. */
void gw_narrow_free(gw_trainer_lane *lane);

#endif
