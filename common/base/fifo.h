/* A queue of bytes, or of records of one size. Pointers into it last until the next addition. */
#ifndef GW_COMMON_BASE_FIFO_H
#define GW_COMMON_BASE_FIFO_H

#include <string.h>

#include "common/base/codec.h"

typedef struct gw_fifo {
    gw_buf buf; /* add at its end */
    size_t head;
} gw_fifo;

static inline size_t gw_fifo_size(const gw_fifo *fifo)
{
    return fifo->buf.size - fifo->head;
}

/* NULL if the queue is no longer than `offset`. */
static inline void *gw_fifo_at(const gw_fifo *fifo, size_t offset)
{
    return offset < gw_fifo_size(fifo) ? fifo->buf.data + fifo->head + offset : NULL;
}

/* Removes `size` bytes from the front. Pointers into the queue are then invalid. */
static inline void gw_fifo_drop(gw_fifo *fifo, size_t size)
{
    fifo->head += size;
    size_t left = gw_fifo_size(fifo);
    if (left > fifo->head)
        return;
    if (left)
        memmove(fifo->buf.data, fifo->buf.data + fifo->head, left);
    fifo->buf.size = left;
    fifo->head = 0;
}

static inline void gw_fifo_free(gw_fifo *fifo)
{
    gw_buf_free(&fifo->buf);
    fifo->head = 0;
}

#endif
