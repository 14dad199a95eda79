/* What both fake drivers export beside their vendor's API. It suits ctypes. */
#ifndef GW_TESTS_DEVICE_FAKE_CONTROLS_H
#define GW_TESTS_DEVICE_FAKE_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>

/* These initialize the driver, and need no context. There are devices 0 and 1. */
void *fake_device_alloc(int ordinal, size_t bytes);
void *fake_device_stream(int ordinal);
void fake_device_free(void *memory);

/* These act at once, whatever is queued. */
void fake_device_upload(void *to, const void *from, size_t bytes);
void fake_device_download(void *to, const void *from, size_t bytes);

/*
 * Queue a kernel that runs for `ms` and then writes. NULL is the default stream of `to`'s device.
 */
void fake_device_fill_later(void *stream, float *to, float value, size_t count, unsigned ms);
void fake_device_copy_later(void *stream, void *to, const void *from, size_t bytes, unsigned ms);

/* Waits for every stream. */
void fake_device_synchronize(void);

/* While set, no asynchronous copy to a device starts. The count is of those that are queued. */
void fake_device_hold_uploads(bool held);
size_t fake_device_uploads_queued(void);

/* While set, other threads' driver calls block, as they can behind a real driver's lock. */
void fake_device_hold_calls(bool held);

/* After this many more copies, the device fails for good. */
void fake_device_fail_after(unsigned copies);

/* While open, the kernel can pin this allocation, as a peer-memory module would let it. */
void fake_device_peer_window(void *memory, bool open);

/* Streams, events and pinned buffers that were made through the vendor's API and still exist. */
size_t fake_device_resources(void);

#endif
