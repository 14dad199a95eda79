/* Lists of RDMA devices, as the setting rdma_devices has them: "mlx5_0,mlx5_1:2". */
#ifndef GW_COMMON_CONFIG_DEVICE_NAMES_H
#define GW_COMMON_CONFIG_DEVICE_NAMES_H

#include <stdbool.h>

typedef struct gw_device_name {
    char text[64];
    unsigned port; /* 0 for every one */
} gw_device_name;

/* Reads one entry, and moves the list past it. False at the end, or if it is malformed. */
bool gw_device_name_next(const char **list, gw_device_name *name);

/* An empty list names every device, and port 0 asks whether any port is named. */
bool gw_device_named(const char *list, const char *device, unsigned port);

#endif
