#include "common/config/typed.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/os/identity.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static gw_status too_long(const char *name, size_t size, gw_error *err)
{
    return gw_fail(err, GW_ERR_INVALID, "%s is too long: it takes at most %zu bytes", name,
                   size - 1);
}

/* ---- Paths ---- */

/* One slash after the scheme is enough, since Python's pathlib turns s3://a into s3:/a. */
static bool is_url(const char *path)
{
    return strspn(path, LETTERS) &&
           strncmp(path + strspn(path, LETTERS "0123456789+.-"), ":/", 2) == 0;
}

static bool is_quoted(const char *path)
{
    static const char *const quotes[] = {"\"", "'", "\u2018", "\u201c", "\u201e"};
    for (size_t i = 0; i < GW_LENGTH(quotes); i++)
        if (strncmp(path, quotes[i], strlen(quotes[i])) == 0)
            return true;
    return false;
}

/* Each of these is a valid relative path, so taking it would make a directory that nobody meant. */
static gw_status refuse_mistake(const char *name, const char *path, gw_error *err)
{
    const char *mistake = is_url(path)      ? "is a URL or names another host: give the path of a "
                                              "mounted file system"
                          : is_quoted(path) ? "has quotes as part of its value: leave them out"
                          : *path == '$'    ? "starts with a variable that nothing has expanded: "
                                              "write its value"
                                            : NULL;
    if (!mistake)
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID, "%s: %.300s %s, or put ./ before it if that is its name",
                   name, path, mistake);
}

/* The home directory of `user`, or of this process's user if that is empty. */
static bool find_home(const char *user, char home[PATH_MAX])
{
    char strings[4 * PATH_MAX];
    struct passwd entry, *found = NULL;
    const char *directory = *user ? NULL : getenv("HOME");
    if (*user)
        getpwnam_r(user, &entry, strings, sizeof strings, &found);
    else if (!directory || *directory != '/')
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
    snprintf(home, PATH_MAX, "%s", found ? found->pw_dir : directory ? directory : "");
    return *home == '/';
}

static gw_status expand_home(const char *name, char *path, size_t size, gw_error *err)
{
    char user[LOGIN_NAME_MAX], home[PATH_MAX];
    const char *rest = path + strcspn(path, "/");
    snprintf(user, sizeof user, "%.*s", (int)(rest - path - 1), path + 1);
    if (!find_home(user, home))
        return gw_fail(err, GW_ERR_INVALID,
                       "%s: there is no home directory for ~%s: write the path in full, or put ./ "
                       "before it if that is its name",
                       name, user);
    rest += *rest && home[strlen(home) - 1] == '/';
    if (strlen(home) + strlen(rest) >= GW_MIN(size, sizeof home))
        return too_long(name, size, err);
    gw_append(home, sizeof home, "%s", rest);
    snprintf(path, size, "%s", home);
    return GW_OK;
}

/* ---- Addresses ---- */

/* Anything but tcp://HOST or tcp://HOST/ stays, for gw_address_parse() to refuse. */
static void drop_scheme(char *address)
{
    static const char scheme[] = "tcp://";
    if (strncasecmp(address, scheme, strlen(scheme)) != 0)
        return;
    const char *host = address + strlen(scheme);
    size_t length = strspn(host, LETTERS "0123456789_.-:[]%");
    if (!length || (host[length] && strcmp(host + length, "/") != 0))
        return;
    memmove(address, host, length);
    address[length] = '\0';
}

/* ---- Any value ---- */

gw_status gw_typed_read(gw_setting_type type, const char *name, const char *text, char *out,
                        size_t size, gw_error *err)
{
    size_t length = gw_trim(&text);
    if (!length)
        return gw_fail(
            err, GW_ERR_INVALID,
            "%s has an empty value, as from an unset variable: give one, or leave it out", name);
    if (length >= size)
        return too_long(name, size, err);
    memmove(out, text, length);
    out[length] = '\0';
    if (type == GW_TYPE_ADDRESS)
        drop_scheme(out);
    if (type != GW_TYPE_PATH)
        return GW_OK;
    return *out == '~' ? expand_home(name, out, size, err) : refuse_mistake(name, out, err);
}

gw_status gw_typed_directory(const char *text, char out[PATH_MAX], gw_error *err)
{
    if (gw_typed_read(GW_TYPE_PATH, "the checkpoint's directory", text, out, PATH_MAX, err))
        return err->status;
    return gw_absolute_path(out, out, PATH_MAX, err);
}
