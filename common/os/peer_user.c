/* SO_PEERCRED says nothing about tcp, so this looks the peer's socket up with sock_diag(7). */
#include "common/os/peer_user.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/os/fds.h"
#include "common/os/net.h"

typedef struct diag_request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
} diag_request;

typedef struct diag_reply {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr error;
    };
} diag_reply;

static void describe(const gw_endpoint *endpoint, __be32 host[4], __be16 *port)
{
    gw_bytes bytes = gw_endpoint_host(endpoint);
    memcpy(host, bytes.data, bytes.size);
    *port = htons(gw_endpoint_address(endpoint).port);
}

/* Returns 0 or an errno value. The kernel has answered by the time that the request is sent. */
static int find_peer_socket(int fd, struct inet_diag_msg *found)
{
    gw_endpoint local = gw_socket_local(fd), peer = gw_socket_peer(fd);
    diag_reply reply = {0};
    diag_request request = {.header = {.nlmsg_len = sizeof request,
                                       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                                       .nlmsg_flags = NLM_F_REQUEST},
                            .body = {.sdiag_family = (uint8_t)local.storage.ss_family,
                                     .sdiag_protocol = IPPROTO_TCP,
                                     .idiag_states = UINT32_MAX,
                                     .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct inet_diag_sockid *id = &request.body.id;
    if (peer.storage.ss_family != local.storage.ss_family)
        return ENOTCONN;
    describe(&peer, id->idiag_src, &id->idiag_sport);
    describe(&local, id->idiag_dst, &id->idiag_dport);
    gw_fds_lock();
    int link = gw_fds_unlock(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    bool answered = link >= 0 && send(link, &request, sizeof request, 0) > 0 &&
                    recv(link, &reply, sizeof reply, MSG_DONTWAIT) > 0;
    gw_fd_close(link);
    if (!answered)
        return errno;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return reply.error.error ? -reply.error.error : EPROTO;
    *found = reply.socket;
    /*
     * With no such connection the kernel describes whatever listens on the peer's port, and a
     * socket that has been closed has no inode and may seem to be root's.
     */
    return found->id.idiag_dport == id->idiag_dport && found->idiag_inode ? 0 : ENOTCONN;
}

/* The number in this column of the file's first line. */
static unsigned long read_number(const char *path, int column, unsigned long otherwise)
{
    char line[64], *rest = line;
    FILE *file = fopen(path, "re");
    bool read = file && fgets(line, sizeof line, file);
    unsigned long number = otherwise;
    if (file)
        fclose(file);
    for (int i = 0; read && i <= column; i++)
        number = strtoul(rest, &rest, 10);
    return number;
}

/*
 * Whether `user` is the id, usually nobody's, under which a user namespace shows all unmapped
 * users.
 */
static bool stands_for_many(uid_t user)
{
    return user == read_number("/proc/sys/kernel/overflowuid", 0, 65534) &&
           read_number("/proc/self/uid_map", 2, 0) != UINT32_MAX;
}

gw_status gw_check_peer_user(int fd, const char *peer, gw_error *err)
{
    struct inet_diag_msg found = {0};
    int code = find_peer_socket(fd, &found);
    if (code)
        return gw_fail(err, code == ENOTCONN ? GW_ERR_TRANSPORT : GW_ERR_REFUSED,
                       "the kernel cannot say who owns the %s's socket: %s", peer,
                       gw_errno_text(code));
    if (found.idiag_uid != geteuid())
        return gw_fail(err, GW_ERR_REFUSED, "the %s belongs to another user (uid %u, not %u)", peer,
                       found.idiag_uid, geteuid());
    if (stands_for_many(found.idiag_uid))
        return gw_fail(err, GW_ERR_REFUSED,
                       "the %s has uid %u, which in this user namespace may be any user", peer,
                       found.idiag_uid);
    return GW_OK;
}
