#include "common/os/identity.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"

gw_status gw_identity_make(gw_identity *identity, gw_error *err)
{
    *identity = (gw_identity){.host = "unknown", .pid = (uint32_t)getpid()};
    gethostname(identity->host, sizeof identity->host - 1);
    gw_status status = gw_random(&identity->process, sizeof identity->process, err);
    identity->process |= 1;
    return status;
}

gw_status gw_absolute_path(const char *path, char *out, size_t size, gw_error *err)
{
    char here[PATH_MAX] = "", whole[2 * PATH_MAX];
    if (!*path)
        return gw_fail(err, GW_ERR_INVALID, "a path cannot be empty");
    if (*path != '/' && !getcwd(here, sizeof here))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot find the current directory: %s",
                       gw_errno_text(errno));
    size_t length =
        (size_t)snprintf(whole, sizeof whole, "%s%s%s", here, *here && here[1] ? "/" : "", path);
    if (length >= size || length >= sizeof whole)
        return gw_fail(err, GW_ERR_LIMIT, "the path %.100s... is longer than %zu bytes", whole,
                       size - 1);
    /* A name that ends in white space keeps its slash, or reading it as a setting would trim it. */
    while (length > 1 && whole[length - 1] == '/') {
        const char *start = whole;
        whole[--length] = '\0';
        if (gw_trim(&start) < length) {
            whole[length++] = '/';
            break;
        }
    }
    memcpy(out, whole, length + 1);
    return GW_OK;
}
