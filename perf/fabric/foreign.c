#include "perf/fabric/foreign.h"

#define BY_ROUTE "rdma_cm takes it from the route to the server; choose that with -d or --interface"
#define BY_ADDRESS "the address selects the GID; choose it with --rdma-subnets, such as 10.1.0.0/16"
#define BY_LIBRARY "the library chooses it, as it does for a trainer"
#define BY_HOST "rdma_cm takes it from the host's configuration"
#define SUMMARY_ONLY "only the summary is kept, in microseconds"
#define UNLIMITED "messages go as fast as they can; lower -t for less load"
#define HOST_MEMORY "buffers come from gw_alloc, or from --use_cuda"

const gw_foreign_flag gw_perftest_flags[] = {
    {'F', "CPU-freq", GW_IGNORED, "times come from the monotonic clock", NULL},
    {'R', "rdma_cm", GW_IGNORED, "queue pairs always come from rdma_cm", NULL},
    {'z', "com_rdma_cm", GW_IGNORED, "queue pairs always come from rdma_cm", NULL},
    {0, "perform_warm_up", GW_IGNORED, "there is always a warm-up", NULL},
    {0, "dont_xchg_versions", GW_REFUSED, "the handshake always compares versions", NULL},
    {'c', "connection", GW_REFUSED, "every lane is a reliable connection", "RC"},
    {'x', "gid-index", GW_REFUSED, BY_ADDRESS, NULL},
    {'m', "mtu", GW_REFUSED, BY_ROUTE, NULL},
    {0, "pkey_index", GW_REFUSED, BY_ROUTE, NULL},
    {0, "dlid", GW_REFUSED, BY_ROUTE, NULL},
    {0, "force-link", GW_REFUSED, BY_ROUTE, NULL},
    {0, "ipv6", GW_REFUSED, BY_ADDRESS, NULL},
    {0, "source_ip", GW_REFUSED, BY_ADDRESS, NULL},
    {0, "bind_source_ip", GW_REFUSED, BY_ADDRESS, NULL},
    {'S', "sl", GW_REFUSED, BY_HOST, NULL},
    {'L', "hop_limit", GW_REFUSED, BY_HOST, NULL},
    {'I', "inline_size", GW_REFUSED, BY_LIBRARY, NULL},
    {'l', "post_list", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "recv_post_list", GW_REFUSED, BY_LIBRARY, NULL},
    {'Q', "cq-mod", GW_REFUSED, BY_LIBRARY, NULL},
    {'o', "outs", GW_REFUSED, BY_LIBRARY, NULL},
    {'r', "rx-depth", GW_REFUSED, BY_LIBRARY, NULL},
    {'e', "events", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "retry_count", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "mr_per_qp", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "odp", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "use_old_post_send", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "disable_pcie_relaxed", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "use_hugepages", GW_REFUSED, BY_LIBRARY, NULL},
    {0, "use-srq", GW_REFUSED, "the server's setting for that is --rdma-srq", NULL},
    {'O', "dualport", GW_REFUSED, "name both ports, as in --rdma-devices mlx5_0:1,mlx5_0:2", NULL},
    {'f', "margin", GW_REFUSED, "the whole of -D is measured, after a warm-up", "0"},
    {0, "run_infinitely", GW_REFUSED, "give a long -D instead", NULL},
    {0, "reversed", GW_REFUSED, "pull_bw moves data from the server, and push_bw to it", NULL},
    {0, "report-both", GW_REFUSED, "with -b, each direction carries half", NULL},
    {0, "cpu_util", GW_REFUSED, "`gradwire perf step` reports processor time", NULL},
    {'W', "report-counters", GW_REFUSED, "read them with 'rdma statistic'", NULL},
    {'C', "report-cycles", GW_REFUSED, SUMMARY_ONLY, NULL},
    {'H', "report-histogram", GW_REFUSED, SUMMARY_ONLY, NULL},
    {'U', "report-unsorted", GW_REFUSED, SUMMARY_ONLY, NULL},
    {0, "rate_limit", GW_REFUSED, UNLIMITED, NULL},
    {0, "burst_size", GW_REFUSED, UNLIMITED, NULL},
    {0, "mmap", GW_REFUSED, HOST_MEMORY, NULL},
    {0, "use_cuda_bus_id", GW_REFUSED, "name the device by its number, with --use_cuda", NULL},
    {0, "use_rocm", GW_REFUSED, "gradwire has no ROCm driver", NULL},
    {'V', "version", GW_REFUSED, "`gradwire --version` prints it", NULL},
    {0}};
