/* The settings of a job and of its processes. */
#ifndef GW_COMMON_CONFIG_SETTINGS_H
#define GW_COMMON_CONFIG_SETTINGS_H

#include "common/base/clock.h"
#include "common/config/schema.h"
#include "common/os/log.h"

enum { GW_MAX_TRAINERS = 65536, GW_MAX_SERVERS = 1024, GW_MAX_ENGINES = 256, GW_MAX_STREAMS = 16 };

typedef enum {
    GW_TRANSPORT_AUTO,
    GW_TRANSPORT_RDMA,
    GW_TRANSPORT_TCP,
    GW_TRANSPORT_SHM
} gw_transport_choice;

typedef enum { GW_DEVICE_AUTO, GW_DEVICE_DIRECT, GW_DEVICE_STAGED } gw_device_choice;

/* The flags of a row of gw_settings_table. Most say which processes read the setting. */
enum {
    GW_FOR_TRAINER = 1 << 0,
    GW_FOR_SERVER = 1 << 1,
    GW_FOR_COORDINATOR = 1 << 2,
    GW_FOR_LAUNCHER = 1 << 3,
    GW_FOR_OPERATOR = 1 << 4, /* `status` and `checkpoint save` */
    GW_JOB_WIDE = 1 << 5,     /* the coordinator hands its value to every member */
    GW_SECRET = 1 << 6,       /* never on a command line */
    GW_FOR_ISSUER = 1 << 7    /* `token` */
};

/* How the job trains, survives failures and saves. The coordinator's values decide. */
typedef struct gw_job_settings {
    uint64_t trainers, servers, min_trainers, max_trainers, replicas;
    char run_id[GW_SETTING_TEXT];
    bool linger;

    uint32_t mode; /* gw_mode */
    bool deterministic;
    uint64_t quorum;
    uint64_t staleness; /* a GW_TYPE_BOUND */
    gw_time round_time;
    uint64_t chunk_size;

    gw_time join_timeout, dead_after, step_timeout, lane_timeout, rejoin_wait, coordinator_wait;

    char checkpoint_dir[GW_SETTING_TEXT];
    char checkpoint_root[GW_SETTING_TEXT];
    uint64_t checkpoint_every, checkpoint_keep;
    char restore[GW_SETTING_TEXT];
    bool restore_partial, resume;
} gw_job_settings;

/* How a process reaches the others: addresses, authentication and transports. */
typedef struct gw_transport_settings {
    char coordinator[GW_SETTING_TEXT];
    char listen[GW_SETTING_TEXT];
    char advertise[GW_SETTING_TEXT];
    char interface[GW_SETTING_TEXT];

    char token[GW_SETTING_TEXT], token_file[GW_SETTING_TEXT];
    bool insecure, tls;
    char tls_cert[GW_SETTING_TEXT], tls_key[GW_SETTING_TEXT], tls_ca[GW_SETTING_TEXT];

    uint32_t transport; /* gw_transport_choice */
    bool shm;
    gw_time spin;
    uint64_t streams;

    char rdma_devices[GW_SETTING_TEXT], rdma_near[GW_SETTING_TEXT], rdma_subnets[GW_SETTING_TEXT];
    uint64_t rdma_traffic_class, rdma_queue, rdma_max_region;
    gw_time rdma_timeout;
    bool rdma_srq;
} gw_transport_settings;

/* What a server or a coordinator uses of its host, and where the coordinator's state is kept. */
typedef struct gw_server_settings {
    uint64_t engines, budget, max_memory, window;
    uint32_t kernels; /* an index into gw_kernel_names */
    bool numa;
    char staging_dir[GW_SETTING_TEXT];
    char metrics[GW_SETTING_TEXT];
    char site_list[GW_SETTING_TEXT];

    char state_dir[GW_SETTING_TEXT];
    char etcd[GW_SETTING_TEXT], etcd_prefix[GW_SETTING_TEXT];
    char etcd_ca[GW_SETTING_TEXT], etcd_cert[GW_SETTING_TEXT], etcd_key[GW_SETTING_TEXT];
    char etcd_user[GW_SETTING_TEXT];
    char etcd_password[GW_SETTING_TEXT], etcd_password_file[GW_SETTING_TEXT];
} gw_server_settings;

/* How `gradwire run` starts and restarts processes. */
typedef struct gw_launcher_settings {
    uint64_t restarts, server_nodes;
    char rendezvous[GW_SETTING_TEXT];
} gw_launcher_settings;

/* Every field has its setting's name, and settings_table.c says what it means. */
typedef struct gw_settings {
    gw_row_set given; /* the rows of gw_settings_table that someone set */

    gw_job_settings job;
    gw_transport_settings net;
    gw_server_settings server;
    gw_launcher_settings launcher;

    /* A trainer's own. */
    uint64_t rank;
    uint32_t device_path; /* gw_device_choice */
    uint64_t device_staging;

    /* What this process records. */
    uint32_t log_level, log_format;
    char timeline[GW_SETTING_TEXT];
} gw_settings;

extern const gw_schema gw_settings_table;
extern const char *const gw_kernel_names[], *const gw_transport_names[];

void gw_settings_init(gw_settings *settings);

/* Reads "name=value ...". */
gw_status gw_settings_parse(gw_settings *settings, const char *text, gw_error *err);

/*
 * Fills in what was not given, from GW_ variables and then from a launcher's, reads the token
 * file and checks the whole. Sets the logger's level, and warns of unknown GW_ variables.
 */
gw_status gw_settings_finish(gw_settings *settings, gw_logger *log, gw_error *err);

/* Whether someone set it, by any means, even if only to its default. */
bool gw_settings_given(const gw_settings *settings, const char *name);

/* The name of the setting's environment variable, such as "GW_DEAD_AFTER". */
void gw_setting_variable(const gw_setting *row, char out[64]);

/* If TLS keeps this process from using rdma, the reason; otherwise NULL. */
static inline const char *gw_tls_bars_rdma(const gw_settings *settings)
{
    return settings->net.tls && settings->net.transport != GW_TRANSPORT_RDMA
               ? "TLS is on, and rdma is not encrypted; transport=rdma would use it all the same"
               : NULL;
}

static inline bool gw_may_use(const gw_settings *settings, gw_transport_choice transport)
{
    return settings->net.transport == transport ||
           (settings->net.transport == GW_TRANSPORT_AUTO &&
            (transport != GW_TRANSPORT_SHM || settings->net.shm));
}

/* How many ranks the job has, taken or not. */
static inline uint32_t gw_rank_count(const gw_settings *settings)
{
    return (uint32_t)(settings->job.max_trainers > settings->job.trainers
                          ? settings->job.max_trainers
                          : settings->job.trainers);
}

/* The interval between the heartbeats of members and of the coordinator. */
static inline gw_time gw_heartbeat_interval(const gw_settings *settings)
{
    gw_time interval = settings->job.dead_after / 10;
    return interval < GW_SECOND ? interval : GW_SECOND;
}

/*
 * After this much silence a connection is replaced, early enough that dead_after does not run out.
 */
static inline gw_time gw_redial_after(const gw_settings *settings)
{
    return settings->job.dead_after * 2 / 5;
}

/* How long a member waits for a silent or absent coordinator before it gives up. */
static inline gw_time gw_coordinator_patience(const gw_settings *settings)
{
    return settings->job.coordinator_wait > settings->job.dead_after
               ? settings->job.coordinator_wait
               : settings->job.dead_after;
}

static inline uint32_t gw_chunk_elements(const gw_settings *settings)
{
    return (uint32_t)(settings->job.chunk_size / sizeof(float));
}

#endif
