/* The name, default, limits and help of every setting of a job or a process. */
#include "common/config/settings.h"

#include "common/base/list.h"
#include "common/config/options.h"

const char *const gw_transport_names[] = {"auto", "rdma", "tcp", "shm", NULL};
static const char *const device_path_names[] = {"auto", "direct", "staged", NULL};
static const char *const level_names[] = {"off", "error", "warning", "info", "debug", NULL};
static const char *const format_names[] = {"text", "json", NULL};
const char *const gw_kernel_names[] = {"auto", "scalar", "avx2", "avx512", "neon", NULL};

enum {
    TRAINER = GW_FOR_TRAINER,
    SERVER = GW_FOR_SERVER,
    COORDINATOR = GW_FOR_COORDINATOR,
    MEMBERS = TRAINER | SERVER,
    EVERYONE = MEMBERS | COORDINATOR | GW_FOR_OPERATOR,
    JOB = COORDINATOR | GW_JOB_WIDE
};

#define ROW_AT(name, member, type, flags, ...)                                                     \
    {                                                                                              \
        name, GW_TYPE_##type, flags, offsetof(gw_settings, member), __VA_ARGS__                    \
    }
#define ROW(field, ...) ROW_AT(#field, field, __VA_ARGS__)
#define JOB_ROW(field, ...) ROW_AT(#field, job.field, __VA_ARGS__)
#define NET_ROW(field, ...) ROW_AT(#field, net.field, __VA_ARGS__)
#define SERVER_ROW(field, ...) ROW_AT(#field, server.field, __VA_ARGS__)
#define LAUNCHER_ROW(field, ...) ROW_AT(#field, launcher.field, __VA_ARGS__)
#define YEAR (365 * 86400.0)

static const gw_setting rows[] = {
    NET_ROW(coordinator, ADDRESS, MEMBERS | GW_FOR_OPERATOR, NULL,
            "The coordinator's address: host, host:port or [v6]:port. The default port is 18600.",
            .min = 0),
    NET_ROW(listen, ADDRESS, SERVER | COORDINATOR, NULL,
            "Where to listen; port 0 is any. Unset, a coordinator listens on port 18600, at every "
            "address if there is a token and otherwise on loopback. A server that joins takes any "
            "port, and stays on loopback if the job does.",
            .min = 0),
    NET_ROW(
        advertise, ADDRESS, SERVER, NULL,
        "The address at which trainers reach this server, if that is a forwarded one or a name. "
        "With no port, the one that it listens on.",
        .min = 0),
    NET_ROW(
        interface, TEXT, MEMBERS, NULL,
        "The network interface for lanes: a server advertises its address, and a trainer dials "
        "from it. By default, the one that reaches the coordinator, or for a trainer the server.",
        .min = 0),
    JOB_ROW(servers, COUNT, JOB, NULL, "How many servers the job has.", .min = 1,
            .max = GW_MAX_SERVERS),
    JOB_ROW(trainers, COUNT, JOB, NULL, "How many trainers the job starts with.", .min = 1,
            .max = GW_MAX_TRAINERS),
    ROW(rank, COUNT, TRAINER, NULL,
        "This trainer's rank. By default that of a site's token, or RANK, OMPI_COMM_WORLD_RANK, "
        "PMI_RANK or SLURM_PROCID, or else, under max_trainers, the lowest that is free.",
        .max = GW_MAX_TRAINERS - 1),
    NET_ROW(
        token, TEXT, EVERYONE | GW_SECRET, NULL,
        "The secret that a job's members share, of at least 16 bytes beyond loopback. With none, "
        "a job is for its own user only. There is no flag for it.",
        .min = 0),
    NET_ROW(token_file, PATH, EVERYONE | GW_FOR_ISSUER, NULL,
            "A file that holds the token, as one line. If both come from the environment, GW_TOKEN "
            "wins.",
            .min = 0),
    SERVER_ROW(
        site_list, PATH, COORDINATOR | GW_FOR_ISSUER, NULL,
        "The file in which `gradwire token` lists the sites' own tokens. Without it none is let "
        "in.",
        .min = 0),
    NET_ROW(insecure, BOOL, EVERYONE, "false",
            "Listen beyond loopback with a short token or none, and with none trust every user.",
            .min = 0),
    NET_ROW(
        tls, BOOL, EVERYONE, NULL,
        "Encrypt every tcp connection with TLS 1.3, keyed by the token unless there is a tls_cert. "
        "Unset, a coordinator does so under mode=rounds beyond loopback, and the others follow it.",
        .min = 0),
    NET_ROW(tls_cert, PATH, EVERYONE, NULL,
            "A PEM file with this process's certificate, and then any intermediates. Turns tls on.",
            .min = 0),
    NET_ROW(tls_key, PATH, EVERYONE, NULL,
            "A PEM file with the certificate's private key. By default, tls_cert.", .min = 0),
    NET_ROW(
        tls_ca, PATH, EVERYONE, NULL,
        "A PEM file with the authorities whose certificates are let in. Required with tls_cert.",
        .min = 0),

    JOB_ROW(mode, CHOICE, JOB | TRAINER, "sync", "When a step closes.", .choices = gw_mode_names),
    JOB_ROW(staleness, BOUND, JOB | TRAINER, "none",
            "Under mode=async, hold back the pulls of a trainer that is more than this many pushes "
            "ahead of the slowest.",
            .max = 1e9),
    JOB_ROW(deterministic, BOOL, JOB | TRAINER, "false",
            "Sum gradients in rank order, so that every run gives the same bits.", .min = 0),
    JOB_ROW(
        quorum, COUNT, JOB | TRAINER, "0",
        "Close a step once this many trainers have pushed; later pushes get GW_ERR_LATE. 0 waits "
        "for all.",
        .max = GW_MAX_TRAINERS),
    JOB_ROW(
        round_time, DURATION, COORDINATOR, "10min",
        "Under mode=rounds, how long after its opening a round that has its quorum stops waiting "
        "for the other sites.",
        .max = YEAR),
    SERVER_ROW(
        staging_dir, PATH, SERVER, NULL,
        "Under mode=rounds, where a server keeps the uploads that exceed its budget. By default, "
        "/var/tmp.",
        .min = 0),
    SERVER_ROW(
        window, SIZE, SERVER, "64MiB",
        "Under mode=rounds, the most inbox that an engine grants to one site. Chunks of 16 bits "
        "fill half of it.",
        .min = 64, .max = 0x1p32),

    JOB_ROW(join_timeout, DURATION, MEMBERS | COORDINATOR, "5min",
            "How long to wait for the coordinator and for every member. The job fails when any "
            "member's runs out, but `gradwire run` gives its living trainers until step_timeout.",
            .min = 0.1, .max = YEAR),
    JOB_ROW(dead_after, DURATION, JOB, "5s", "A member that is silent for this long is dead.",
            .min = 0.2, .max = 86400),
    JOB_ROW(step_timeout, DURATION, JOB, "30min",
            "Fail the job when a step, a barrier, initial values or a checkpoint waits this long.",
            .min = 0.2, .max = YEAR),
    JOB_ROW(
        lane_timeout, DURATION, JOB, "1min",
        "A trainer that cannot reach a live server for this long, and for twice dead_after, gives "
        "up.",
        .min = 0.2, .max = YEAR),
    JOB_ROW(replicas, COUNT, JOB, "1",
            "Copies of each partition. With 2, training goes on when a server dies.", .min = 1,
            .max = 2),
    JOB_ROW(min_trainers, COUNT, COORDINATOR, NULL,
            "Go on while this many trainers have not died. By default, as many as it starts with.",
            .min = 1, .max = GW_MAX_TRAINERS),
    JOB_ROW(max_trainers, COUNT, JOB, "0",
            "Let trainers join the running job, with ranks below this, and take ranks that have "
            "closed. 0 lets in only replacements of the dead.",
            .max = GW_MAX_TRAINERS),
    JOB_ROW(rejoin_wait, DURATION, COORDINATOR, "0",
            "Below min_trainers, hold the steps this long for a replacement before failing. With "
            "restarts, the default is the longer of join_timeout and step_timeout.",
            .max = YEAR),
    LAUNCHER_ROW(restarts, COUNT, GW_FOR_LAUNCHER, "0",
                 "How many times `gradwire run` may restart a dead trainer or server, or with "
                 "checkpoint_dir a job that a dead server has ended.",
                 .max = 1e9),
    JOB_ROW(linger, BOOL, COORDINATOR, "false",
            "Keep serving after the last trainer has closed, for another set of trainers.",
            .min = 0),
    JOB_ROW(run_id, TEXT, MEMBERS | COORDINATOR, NULL,
            "Names this start of the job. A member that has one joins only a coordinator with the "
            "same.",
            .min = 0),
    LAUNCHER_ROW(
        rendezvous, PATH, GW_FOR_LAUNCHER, NULL,
        "A shared directory in which the tasks of srun or mpirun find each other. By default, the "
        "current one.",
        .min = 0),
    LAUNCHER_ROW(
        server_nodes, COUNT, GW_FOR_LAUNCHER, "0",
        "Under srun or mpirun, the last this many nodes run servers and no trainers. 0 puts "
        "servers beside the trainers.",
        .max = GW_MAX_SERVERS),

    SERVER_ROW(
        etcd, TEXT, JOB | SERVER, NULL,
        "Keep the job's state in etcd, so that any server can take over as coordinator. It takes "
        "URLs with commas between them, such as https://a:2379,https://b:2379.",
        .min = 0),
    SERVER_ROW(etcd_prefix, TEXT, JOB, "/gradwire", "What the job's keys in etcd start with.",
               .min = 0),
    SERVER_ROW(
        etcd_ca, PATH, SERVER | COORDINATOR, NULL,
        "A PEM file with the authorities that etcd's certificate may come from. By default, the "
        "host's.",
        .min = 0),
    SERVER_ROW(etcd_cert, PATH, SERVER | COORDINATOR, NULL,
               "A PEM file with the certificate to show to etcd.", .min = 0),
    SERVER_ROW(etcd_key, PATH, SERVER | COORDINATOR, NULL,
               "A PEM file with that certificate's private key. By default, etcd_cert.", .min = 0),
    SERVER_ROW(etcd_user, TEXT, SERVER | COORDINATOR, NULL, "The user to log in to etcd as.",
               .min = 0),
    SERVER_ROW(etcd_password, TEXT, SERVER | COORDINATOR | GW_SECRET, NULL,
               "That user's password. There is no flag for it.", .min = 0),
    SERVER_ROW(etcd_password_file, PATH, SERVER | COORDINATOR, NULL,
               "A file that holds the password, as one line.", .min = 0),
    SERVER_ROW(state_dir, PATH, COORDINATOR, NULL,
               "Where `gradwire coordinator` keeps the job's state, so that it can be restarted.",
               .min = 0),
    JOB_ROW(
        coordinator_wait, DURATION, JOB, NULL,
        "With etcd or state_dir, how long members go on without a coordinator. By default 1min, "
        "and at least twice dead_after.",
        .max = YEAR),

    JOB_ROW(checkpoint_dir, PATH, COORDINATOR, NULL,
            "Where checkpoints go. With one, the job saves whenever it ends.", .min = 0),
    JOB_ROW(
        checkpoint_root, PATH, COORDINATOR, NULL,
        "A directory that trainers and operators cannot have checkpoints saved outside of, other "
        "than in checkpoint_dir. By default they may name any, but under mode=rounds none.",
        .min = 0),
    JOB_ROW(checkpoint_every, COUNT, JOB, "0",
            "Also save after each iteration that reaches a multiple of this step. 0 never does.",
            .max = 1e15),
    JOB_ROW(
        checkpoint_keep, COUNT, COORDINATOR, "3",
        "How many to keep of the newest checkpoint in checkpoint_dir and its ancestors. 0 keeps "
        "all.",
        .max = 1e9),
    JOB_ROW(restore, PATH, COORDINATOR, NULL,
            "Start from a checkpoint, the newest in a directory of them, or a model: a safetensors "
            "file, an index of shards or a save_pretrained folder.",
            .min = 0),
    JOB_ROW(restore_partial, BOOL, COORDINATOR, "false",
            "Go on although the trainers declare tensors that were not restored, or leave restored "
            "ones undeclared.",
            .min = 0),
    JOB_ROW(
        resume, BOOL, COORDINATOR, NULL,
        "Start from the newest checkpoint in checkpoint_dir if there is one, instead of restore. "
        "By default, only `gradwire run` does so, in a job that Slurm has requeued.",
        .min = 0),

    NET_ROW(transport, CHOICE, MEMBERS, "auto",
            "auto takes the best that works and says why. Naming one makes anything else an error.",
            .choices = gw_transport_names),
    NET_ROW(shm, BOOL, MEMBERS, "true",
            "Whether transport=auto may use shared memory within a host.", .min = 0),
    NET_ROW(
        spin, DURATION, MEMBERS, "0.2ms",
        "The longest that an idle engine or trainer polls before it sleeps. It polls only while "
        "that has been paying off.",
        .max = 1),
    NET_ROW(streams, COUNT, JOB, "1",
            "Connections in each tcp lane. More help where one cannot fill the link.", .min = 1,
            .max = GW_MAX_STREAMS),
    SERVER_ROW(
        engines, COUNT, SERVER, NULL,
        "Engine threads in a server. By default one for every 4 CPUs that it may use, from 1 to 8, "
        "rounded up so that each NIC has as many.",
        .min = 1, .max = GW_MAX_ENGINES),
    SERVER_ROW(budget, SIZE, SERVER, "1GiB",
               "The most that a server spends on inbox slots, and on old versions that readers and "
               "checkpoints hold.",
               .min = 1 << 20, .max = 0x1p44),
    SERVER_ROW(
        max_memory, SIZE, SERVER, NULL,
        "Refuse a declaration that would take a server's tensors, inbox and checkpoint copy above "
        "this. What the host, its cgroup and ulimit -v leave is a limit in any case.",
        .min = 1 << 20, .max = 0x1p50),
    JOB_ROW(chunk_size, SIZE, JOB, "256KiB",
            "The fp32 size of the pieces that tensors are cut into.", .min = 64, .max = 4 << 20),
    SERVER_ROW(kernels, CHOICE, SERVER, "auto",
               "The instruction set of the update. All give the same bits.",
               .choices = gw_kernel_names),
    NET_ROW(rdma_devices, TEXT, MEMBERS, NULL,
            "The RDMA devices that may be used, such as mlx5_0,mlx5_1:2, where :2 is a port. By "
            "default, all.",
            .min = 0),
    NET_ROW(rdma_near, TEXT, TRAINER, NULL,
            "Prefer the NICs nearest to the GPU or other device at this PCI address, such as "
            "0000:3b:00.0. By default, those nearest to the CPUs that the trainer may use.",
            .min = 0),
    SERVER_ROW(numa, BOOL, SERVER, "true",
               "Keep each engine's thread, and so its memory, on the NUMA node of its NIC.",
               .min = 0),
    NET_ROW(
        rdma_subnets, TEXT, MEMBERS, NULL,
        "The networks or addresses that rdma may use, such as 10.1.0.0/16,fd00::/64. The address "
        "selects the GID. By default any, and IPv4 first.",
        .min = 0),
    NET_ROW(
        rdma_traffic_class, COUNT, JOB | TRAINER, "0",
        "The traffic class of rdma lanes: on RoCE, 4 times the DSCP plus the ECN bits. 0 leaves it "
        "to the host's default_roce_tos.",
        .max = 255),
    NET_ROW(
        rdma_timeout, DURATION, JOB | TRAINER, "250ms",
        "How long a NIC waits before it sends a packet again, rounded up to 4.096 us times a power "
        "of two. After seven tries the lane is redialled.",
        .min = 0.001, .max = 3600),
    NET_ROW(rdma_srq, BOOL, SERVER, "true", "Use a shared receive queue if the device has one.",
            .min = 0),
    NET_ROW(rdma_queue, COUNT, MEMBERS, "128",
            "Send-queue slots of a lane, if the device allows as many.", .min = 4, .max = 16384),
    NET_ROW(rdma_max_region, SIZE, SERVER, "256MiB",
            "The largest memory region that a server registers, if the device allows it.",
            .min = 2 << 20, .max = 0x1p40),
    ROW(device_path, CHOICE, TRAINER | GW_FOR_LAUNCHER, "auto",
        "Whether the NIC reaches GPU and NPU memory itself, or it is staged through the host. auto "
        "takes the best that works and says why; with direct, anything else is an error.",
        .choices = device_path_names),
    ROW(device_staging, SIZE, TRAINER | GW_FOR_LAUNCHER, "32MiB",
        "Pinned host memory for each GPU or NPU in use. It is made 2 to 512 chunks.", .min = 128,
        .max = 0x1p31),
    ROW(log_level, CHOICE, EVERYONE, "info", "How much goes to standard error.",
        .choices = level_names),
    ROW(log_format, CHOICE, EVERYONE, "text", "With json, each line of the log is one object.",
        .choices = format_names),
    SERVER_ROW(
        metrics, ADDRESS, SERVER | COORDINATOR, NULL,
        "Serve /metrics, /healthz and /readyz over HTTP at host:port. A port alone is served "
        "where the job listens, and :port at every address. These routes need no token.",
        .min = 0),
    ROW(timeline, PATH, MEMBERS, NULL,
        "A directory in which each host writes a timeline that Perfetto opens.", .min = 0),
};

_Static_assert(GW_LENGTH(rows) <= 128, "a set of rows is one gw_row_set");

const gw_schema gw_settings_table = {rows, GW_LENGTH(rows)};
