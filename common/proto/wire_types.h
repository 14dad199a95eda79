/* The types of message, and the limits on their sizes. Include wire.h for all of the protocol. */
#ifndef GW_COMMON_PROTO_WIRE_TYPES_H
#define GW_COMMON_PROTO_WIRE_TYPES_H

#include "common/base/status.h"
#include "common/config/spec.h"

#define GW_MAGIC UINT32_C(0x57445247) /* "GRDW" */
#define GW_NO_STEP UINT64_MAX
#define GW_ANY_RANK UINT32_MAX /* in a trainer's first JOIN */

enum {
    GW_PROTOCOL = 4,
    GW_NONCE_BYTES = 16,
    GW_PROOF_BYTES = 32,
    GW_INLINE_BYTES = 8192, /* a chunk up to this size travels inside a message */
    GW_MAX_REDUCED = 4096,  /* numbers in an all-reduce */
    GW_MAX_PAYLOAD = 4 << 20,
    GW_PROBE_BYTES = 256 << 10,
    /* The longest body before the handshake has ended, on a lane, and otherwise. */
    GW_MAX_HANDSHAKE_BODY = GW_ERROR_BYTES + 512,
    GW_MAX_LANE_BODY = GW_INLINE_BYTES + 512,
    GW_MAX_CONTROL_BODY = 256 << 20,
    /* What STORE and PULL name besides a tensor's planes. */
    GW_PLANE_UPDATES = GW_PLANE_COUNT, /* the count of updates, with no array */
    GW_PLANE_MEAN                      /* the staged mean gradient */
};

/* Numbers are on the wire: within a protocol, add to the end of a group and never renumber. */
typedef enum {
    /* Handshake */
    GW_MSG_HELLO = 1,
    GW_MSG_CHALLENGE,
    GW_MSG_PROOF,
    GW_MSG_WELCOME,
    GW_MSG_END,
    GW_MSG_USE_TLS,

    /* With the coordinator; lost with their connection */
    GW_MSG_JOIN = 16,
    GW_MSG_ADMIT,
    GW_MSG_HEARTBEAT,
    GW_MSG_REPORT,
    GW_MSG_BYE,
    GW_MSG_STATUS,
    GW_MSG_NOTICE,
    GW_MSG_STANDBYS,
    GW_MSG_ELSEWHERE,
    GW_MSG_DRAIN,

    /* With the coordinator; numbered, and delivered exactly once (channel.h) */
    GW_MSG_VIEW = 32,
    GW_MSG_LEAVE,
    GW_MSG_TRANSPORT,
    GW_MSG_DECLARE,
    GW_MSG_DECLARED,
    GW_MSG_CREATE,
    GW_MSG_CREATED,
    GW_MSG_DROP,
    GW_MSG_ASK_INITIAL,
    GW_MSG_VERDICT,
    GW_MSG_SUPPLIED,
    GW_MSG_BARRIER,
    GW_MSG_RELEASE,
    GW_MSG_ATTACH,
    GW_MSG_SAVE,
    GW_MSG_SAVING,
    GW_MSG_SAVED,
    GW_MSG_FREEZE,
    GW_MSG_FROZEN,
    GW_MSG_SNAPSHOT,
    GW_MSG_HELD,
    GW_MSG_WRITE,
    GW_MSG_WRITTEN,
    GW_MSG_THAW,
    GW_MSG_SETTLE,
    GW_MSG_SETTLED,
    GW_MSG_AMEND,
    GW_MSG_UPLOAD,
    GW_MSG_UPLOADED,
    GW_MSG_ROUND,
    GW_MSG_APPLIED,
    GW_MSG_SYNCED,
    GW_MSG_NO_ROOM,
    GW_MSG_DEVICES,
    GW_MSG_LAUNCHER, /* between the tasks of one `gradwire run` */
    GW_MSG_ITERATION,
    GW_MSG_PROCEED,
    GW_MSG_HALT,
    GW_MSG_UNSAVED,
    GW_MSG_FLUSHED,
    GW_MSG_BY_NAME,
    GW_MSG_FOUND,
    GW_MSG_WRITING,

    /* On a lane */
    GW_MSG_OPEN = 96,
    GW_MSG_OPENED,
    GW_MSG_PING,
    GW_MSG_PONG,
    GW_MSG_IDLE,
    GW_MSG_ENTER,
    GW_MSG_ENTERED,
    GW_MSG_PUSH,
    GW_MSG_STORE,
    GW_MSG_GRANT,
    GW_MSG_DATA,
    GW_MSG_DONE,
    GW_MSG_PULL,
    GW_MSG_VALUES,
    GW_MSG_AWAITED,
    GW_MSG_SKIP,
    GW_MSG_STAGED,
    GW_MSG_DECIDE,
    GW_MSG_CHECK,
    GW_MSG_KEEP,
    GW_MSG_HOLD,
    GW_MSG_RESUME,
    GW_MSG_RESUMED,
    GW_MSG_FOLLOW, /* this and the next three pass between engines */
    GW_MSG_HAVE,
    GW_MSG_FRAGMENT,
    GW_MSG_GOT,
    GW_MSG_PROBE,
    GW_MSG_ROWS,

    GW_MSG_LIMIT
} gw_msg_type;

/* END, LEAVE, CREATED, SAVED, STATUS, NOTICE, DRAIN, PROBE, LAUNCHER */
typedef struct gw_outcome {
    uint64_t id;
    uint32_t status;
    const char *text;
} gw_outcome;

#endif
