#include "common/config/device_names.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

bool gw_device_name_next(const char **list, gw_device_name *name)
{
    const char *at = *list;
    size_t length = strcspn(at, ":, ");
    if (!length || length >= sizeof name->text)
        return false;
    *name = (gw_device_name){0};
    memcpy(name->text, at, length);
    at += length;
    if (*at == ':') {
        size_t digits = strspn(++at, "0123456789");
        unsigned long port = digits ? strtoul(at, NULL, 10) : 0;
        if (!port || port > UINT8_MAX)
            return false;
        name->port = (unsigned)port;
        at += digits;
    }
    *list = at + (*at == ',');
    return !*at || (*at == ',' && at[1]);
}

bool gw_device_named(const char *list, const char *device, unsigned port)
{
    bool named = !*list;
    for (gw_device_name name; !named && gw_device_name_next(&list, &name);)
        named = strcmp(name.text, device) == 0 && (!port || !name.port || name.port == port);
    return named;
}
