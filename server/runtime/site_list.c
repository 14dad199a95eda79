#include "server/runtime/site_list.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"

#define HEADER "gradwire site list 1"

enum { LINE_BYTES = 256, MAX_BYTES = 16 << 20 };

static const char *const events[] = {"issued", "withdrawn"};

/* ---- Reading ---- */

static bool take_entry(const char *line, uint32_t *serials, uint32_t ranks)
{
    size_t length = strcspn(line, " \t");
    gw_site_id site;
    const char *rest = gw_site_parse(line + length + strspn(line + length, " \t"), &site);
    for (size_t i = 0; rest && !*rest && i < GW_LENGTH(events); i++) {
        if (length != strlen(events[i]) || strncmp(line, events[i], length) != 0)
            continue;
        if (site.rank < ranks && (i == GW_SITE_ISSUED || serials[site.rank] == site.serial))
            serials[site.rank] = i == GW_SITE_ISSUED ? site.serial : 0;
        return true;
    }
    return false;
}

static gw_status read_lines(FILE *file, uint32_t *serials, uint32_t ranks, gw_error *err)
{
    char text[LINE_BYTES];
    bool headed = false;
    for (unsigned number = 1; fgets(text, sizeof text, file); number++) {
        if (!strchr(text, '\n') && !feof(file))
            return gw_fail(err, GW_ERR_INVALID, "line %u is not text of under %d bytes", number,
                           LINE_BYTES - 1);
        const char *line = text;
        size_t length = gw_trim(&line);
        text[(size_t)(line - text) + length] = '\0';
        if (!*line || *line == '#')
            continue;
        if (headed ? !take_entry(line, serials, ranks) : strcmp(line, HEADER) != 0)
            return gw_fail(err, GW_ERR_INVALID, "line %u should be %s", number,
                           headed ? "'issued NAME' or 'withdrawn NAME', with a name such as "
                                    "site-3-8f3a2c1d"
                                  : "'" HEADER "'; `gradwire token issue` writes such a file");
        headed = true;
    }
    return ferror(file) ? gw_fail(err, GW_ERR_INVALID, "%s", gw_errno_text(errno)) : GW_OK;
}

static gw_status read_file(FILE *file, uint32_t *serials, uint32_t ranks, gw_error *err)
{
    struct stat about;
    if (!file || fstat(fileno(file), &about))
        return gw_fail(err, GW_ERR_INVALID, "%s%s", gw_errno_text(errno),
                       errno == ENOENT ? "; `gradwire token issue` makes it" : "");
    if (!S_ISREG(about.st_mode) || about.st_size > MAX_BYTES)
        return gw_fail(err, GW_ERR_INVALID, "it is not a plain file of at most %s",
                       gw_size_text(MAX_BYTES).text);
    return read_lines(file, serials, ranks, err);
}

gw_status gw_site_list_read(const char *path, uint32_t *serials, uint32_t ranks, gw_error *err)
{
    memset(serials, 0, ranks * sizeof *serials);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hold the job up */
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    gw_status status = read_file(file, serials, ranks, err);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return status ? gw_fail(err, status, "cannot read site_list %s: %s", path, err->text) : GW_OK;
}

bool gw_site_list_changed(const char *path, struct stat *seen)
{
    struct stat now, before = *seen;
    if (stat(path, &now))
        now = (struct stat){.st_size = -1};
    *seen = now;
    return now.st_ino != before.st_ino || now.st_size != before.st_size ||
           now.st_ctim.tv_sec != before.st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != before.st_ctim.tv_nsec;
}

/* ---- Writing ---- */

/* One write, so that a reader sees the whole line or none of it. */
static bool append(int fd, gw_site_event event, gw_site_id site)
{
    char text[LINE_BYTES] = "", last = '\n';
    off_t size = flock(fd, LOCK_EX) ? -1 : lseek(fd, 0, SEEK_END);
    if (size < 0 || (size && pread(fd, &last, 1, size - 1) != 1))
        return false;
    gw_append(text, sizeof text, "%s%s%s %s\n", size ? "" : HEADER "\n", last == '\n' ? "" : "\n",
              events[event], gw_site_name(site).text);
    errno = ENOSPC;
    return write(fd, text, strlen(text)) == (ssize_t)strlen(text) && !fsync(fd);
}

gw_status gw_site_list_add(const char *path, gw_site_event event, gw_site_id site, gw_error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    bool done = fd >= 0 && append(fd, event, site);
    int code = errno;
    if (fd >= 0)
        close(fd);
    return done ? GW_OK
                : gw_fail(err, GW_ERR_STORAGE, "cannot write site_list %s: %s", path,
                          gw_errno_text(code));
}
