/* Setting up a shm lane. The caller sends the ticket and the rings, and each side its memory. */
#include "common/transport/shm/private.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/os/fds.h"
#include "common/transport/base/secret.h"

enum { MAX_FILES = 2 };

typedef struct greeting {
    uint8_t ticket[GW_NONCE_BYTES];
    int files[MAX_FILES]; /* -1 where there is none, at the end */
} greeting;

typedef union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_FILES * sizeof(int))];
} control;

/* ---- Mappings that fail ---- */

static void explain(gw_error *why, bool here, int code)
{
    struct rlimit limit;
    gw_error_set(why, GW_ERR_LIMIT, "%s cannot map shared memory: %s",
                 here ? "this process" : "the other side", gw_errno_text(code));
    if (code == ENOMEM && here && !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY)
        gw_append(why->text, sizeof why->text,
                  "; its address space is limited to %s, so raise 'ulimit -v'",
                  gw_size_text(limit.rlim_cur).text);
    else if (code == ENOMEM)
        gw_append(why->text, sizeof why->text,
                  "; check the limits on its address space, 'ulimit -v' and vm.max_map_count");
    else if (code == EFBIG || code == EMFILE)
        gw_append(why->text, sizeof why->text, "; raise its 'ulimit -%c'",
                  code == EFBIG ? 'f' : 'n');
}

static void end_unmapped(gw_shm_lane *lane, bool here, int code)
{
    gw_error why;
    explain(&why, here, code);
    if (lane->no_mapping)
        *lane->no_mapping = why;
    gw_base_conn_end(&lane->base, &why);
}

void gw_shm_mapping_failed(gw_shm_lane *lane, int code)
{
    send(lane->watch.fd, &(unsigned char){(unsigned char)code}, 1, MSG_NOSIGNAL);
    end_unmapped(lane, true, code);
}

void gw_shm_peer_mapping_failed(gw_shm_lane *lane, int code)
{
    end_unmapped(lane, false, code);
}

/* ---- The socket ---- */

/* An abstract name leaves nothing behind, and exists only within its network namespace. */
static socklen_t address_of(const gw_shm_offer *offer, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gradwire-%016llx",
                          (unsigned long long)offer->name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_socket(void)
{
    gw_fds_lock();
    return gw_fds_unlock(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool same_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

static void close_files(const greeting *g)
{
    for (size_t i = 0; i < MAX_FILES; i++)
        gw_fd_close(g->files[i]);
}

static bool send_greeting(int fd, greeting *g)
{
    size_t bytes = ((g->files[0] >= 0) + (g->files[1] >= 0)) * sizeof(int);
    control files = {.room = ""};
    struct msghdr message = {.msg_iov = &(struct iovec){g->ticket, sizeof g->ticket},
                             .msg_iovlen = 1,
                             .msg_control = bytes ? &files : NULL,
                             .msg_controllen = bytes ? CMSG_SPACE(bytes) : 0};
    files.header.cmsg_len = CMSG_LEN(bytes);
    files.header.cmsg_level = SOL_SOCKET;
    files.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&files.header), g->files, bytes);
    return sendmsg(fd, &message, MSG_NOSIGNAL) == sizeof g->ticket;
}

/* Without a valid greeting, ends the lane and is false. The files must be closed either way. */
static bool receive_greeting(gw_shm_lane *lane, greeting *g)
{
    control files;
    struct msghdr message = {.msg_iov = &(struct iovec){g->ticket, sizeof g->ticket},
                             .msg_iovlen = 1,
                             .msg_control = &files,
                             .msg_controllen = sizeof files};
    *g = (greeting){.files = {-1, -1}};
    gw_fds_lock();
    ssize_t got = recvmsg(lane->watch.fd, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(g->files, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    gw_fds_note(g->files[0]);
    gw_fds_unlock(g->files[1]);
    if (got == 1)
        gw_shm_peer_mapping_failed(lane, g->ticket[0]);
    else if (got != sizeof g->ticket)
        gw_base_conn_fail(&lane->base, "cannot share memory: %s",
                          got < 0 ? gw_errno_text(errno) : "the peer closed the connection");
    else if (!gw_secrets_equal(g->ticket, lane->ticket, sizeof g->ticket))
        gw_base_conn_fail(&lane->base, "cannot share memory: a wrong ticket");
    else if (message.msg_flags & MSG_CTRUNC)
        gw_shm_mapping_failed(lane, EMFILE);
    return !lane->base.closed;
}

static bool map_pages(gw_shm_lane *lane, int fd)
{
    errno = EINVAL;
    void *pages = gw_sealed_size(fd) == sizeof *lane->pages
                      ? mmap(NULL, sizeof *lane->pages, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                      : MAP_FAILED;
    if (pages == MAP_FAILED)
        return false;
    madvise(pages, sizeof *lane->pages, MADV_DONTFORK);
    lane->pages = pages;
    return true;
}

/* Greets with the rings, if they are given, and with this side's memory if it has any. */
static bool greet(gw_shm_lane *lane, int rings)
{
    int memory = gw_shared_export(lane->memory);
    greeting g = {.files = {rings >= 0 ? rings : memory, rings >= 0 ? memory : -1}};
    memcpy(g.ticket, lane->ticket, sizeof g.ticket);
    lane->offering = memory >= 0;
    bool sent = send_greeting(lane->watch.fd, &g);
    close_files(&g);
    return sent;
}

static void on_greeted(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_shm_lane *lane = GW_OWNER(watch, gw_shm_lane, watch);
    greeting g;
    bool greeted = receive_greeting(lane, &g);
    int memory = g.files[lane->serving];
    if (greeted && ((memory >= 0 && !gw_window_open(&lane->window, memory)) ||
                    (lane->serving && !map_pages(lane, g.files[0]))))
        gw_shm_mapping_failed(lane, errno);
    else if (greeted && lane->serving && !greet(lane, -1))
        gw_base_conn_fail(&lane->base, "cannot share memory: %s", gw_errno_text(errno));
    close_files(&g);
    if (lane->base.closed)
        return;
    gw_shm_lane_start(lane);
    if (lane->ready)
        lane->ready(lane->base.conn.owner);
}

/* ---- The trainer's side ---- */

gw_conn *gw_shm_connect(gw_loop *loop, const gw_shared *memory, const gw_shm_offer *offer,
                        gw_error *no_mapping, void (*ready)(void *owner), gw_error *why)
{
    struct sockaddr_un address;
    socklen_t length = address_of(offer, &address);
    int fd = new_socket();
    bool connected = fd >= 0 && !connect(fd, (struct sockaddr *)&address, length);
    if (!connected || !same_user(fd)) {
        bool elsewhere = !connected && errno == ECONNREFUSED;
        gw_error_set(why, elsewhere ? GW_OK : GW_ERR_TRANSPORT, "%s",
                     connected   ? "the server belongs to another user"
                     : elsewhere ? "the server is on another host, or in another network namespace"
                                 : gw_errno_text(errno));
        gw_fd_close(fd);
        return NULL;
    }
    if (no_mapping->status) {
        *why = *no_mapping;
        gw_fd_close(fd);
        return NULL;
    }
    gw_shm_lane *lane = gw_shm_lane_new(loop, fd, on_greeted);
    int rings = lane ? gw_sealed_file("gradwire-lane", sizeof *lane->pages) : -1;
    if (rings >= 0 && map_pages(lane, rings)) {
        lane->memory = memory;
        lane->ready = ready;
        lane->no_mapping = no_mapping;
        memcpy(lane->ticket, offer->ticket, sizeof lane->ticket);
        if (greet(lane, rings))
            return &lane->base.conn;
        gw_error_set(why, GW_ERR_TRANSPORT, "cannot share memory: %s", gw_errno_text(errno));
    } else {
        explain(why, true, errno);
        gw_fd_close(rings);
    }
    if (lane)
        gw_base_conn_close(&lane->base.conn);
    return NULL;
}

/* ---- The server's side ---- */

/* No timeout is needed here: the owner closes any lane that does not open, greeted or not. */
static void on_acceptable(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_shm_listener *listener = GW_OWNER(watch, gw_shm_listener, watch);
    gw_fds_lock();
    int fd = gw_fds_unlock(accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd < 0 && errno != EAGAIN)
        gw_loop_watch(listener->loop, watch, 0); /* until the next tick */
    if (fd < 0 || !same_user(fd)) {
        gw_fd_close(fd);
        return;
    }
    gw_shm_lane *lane = gw_shm_lane_new(listener->loop, fd, on_greeted);
    if (!lane)
        return;
    lane->serving = true;
    lane->memory = listener->memory;
    memcpy(lane->ticket, listener->offer.ticket, sizeof lane->ticket);
    listener->accepted(listener->owner, &lane->base.conn);
}

static void on_tick(gw_task *task)
{
    gw_shm_listener *listener = GW_OWNER(task, gw_shm_listener, ticker);
    gw_loop_watch(listener->loop, &listener->watch, EPOLLIN);
}

gw_status gw_shm_listen(gw_shm_listener *listener, gw_error *err)
{
    gw_shm_offer offer;
    struct sockaddr_un address;
    if (gw_random(&offer, sizeof offer, err))
        return err->status;
    offer.name |= 1;
    socklen_t length = address_of(&offer, &address);
    int fd = new_socket();
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)) {
        gw_fd_close(fd);
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot listen on a unix socket: %s",
                       gw_errno_text(errno));
    }
    listener->offer = offer;
    listener->watch = (gw_watch){.fd = fd, .ready = on_acceptable};
    listener->ticker.run = on_tick;
    gw_loop_every_tick(listener->loop, &listener->ticker);
    on_tick(&listener->ticker);
    return GW_OK;
}

void gw_shm_stop_listening(gw_shm_listener *listener)
{
    if (!gw_linked(&listener->ticker.link))
        return;
    gw_list_remove(&listener->ticker.link);
    gw_loop_watch(listener->loop, &listener->watch, 0);
    gw_fd_close(listener->watch.fd);
}
