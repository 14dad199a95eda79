/* Reading the CPUs that a scheduler granted. */
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "server/runtime/cpus.h"

static const char *const directories[] = {"pod", "pod/box", "cpu", "cpu/job"};
static const char *const files[] = {"list",
                                    "cpu.max",
                                    "pod/cpu.max",
                                    "pod/box/cpu.max",
                                    "cpu/job/cpu.cfs_quota_us",
                                    "cpu/job/cpu.cfs_period_us"};

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static uint32_t quota(const char *list)
{
    put("list", list);
    return gw_cgroup_cpus("list", ".");
}

static void the_tightest_quota_above_a_process_counts(void)
{
    put("pod/box/cpu.max", "max 100000\n");
    CHECK(quota("0::/pod/box\n") == UINT32_MAX);
    put("pod/cpu.max", "850000 100000\n");
    CHECK(quota("0::/pod/box\n") == 9);
    put("pod/box/cpu.max", "200000 50000\n");
    CHECK(quota("0::/pod/box\n") == 4);
}

static void a_container_finds_its_quota_at_the_root(void)
{
    put("cpu.max", "1600000 100000\n");
    CHECK(quota("0::/\n") == 16);
    CHECK(quota("0::/the/hosts/path\n") == 16);
}

static void version_1_is_read_for_the_cpu_controller_only(void)
{
    put("cpu/job/cpu.cfs_period_us", "100000\n");
    put("cpu/job/cpu.cfs_quota_us", "-1\n");
    CHECK(quota("4:cpu,cpuacct:/job\n") == UINT32_MAX);
    put("cpu/job/cpu.cfs_quota_us", "50000\n");
    CHECK(quota("5:memory:/other\n4:cpu,cpuacct:/job\n") == 1);
    CHECK(quota("4:cpuset:/job\nnonsense\n") == UINT32_MAX);
}

static void slurm_can_only_lower_the_count(void)
{
    unsetenv("SLURM_CPUS_ON_NODE");
    uint32_t all = gw_granted_cpus();
    setenv("SLURM_CPUS_ON_NODE", "100000", 1);
    CHECK(gw_granted_cpus() == all);
    setenv("SLURM_CPUS_ON_NODE", "1", 1);
    CHECK(gw_granted_cpus() == 1);
}

int main(void)
{
    char root[] = "/tmp/gradwire-cpus-XXXXXX";
    CHECK(mkdtemp(root) && chdir(root) == 0);
    for (size_t i = 0; i < sizeof directories / sizeof *directories; i++)
        CHECK(mkdir(directories[i], 0700) == 0);
    the_tightest_quota_above_a_process_counts();
    a_container_finds_its_quota_at_the_root();
    version_1_is_read_for_the_cpu_controller_only();
    slurm_can_only_lower_the_count();
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        unlink(files[i]);
    for (size_t i = sizeof directories / sizeof *directories; i--;)
        rmdir(directories[i]);
    rmdir(root);
    return 0;
}
