"""The peers that take a training step, or the all-reduce in one."""

from . import reference
from .contender import CPUS, PEERS, ROOT, Bench, Sample, Settings, Work
from .processes import Command, Group, compiled, free_port, require, run

MPI_ALGORITHMS = {"default": 0, "doubling": 3, "ring": 4, "segmented": 5, "rabenseifner": 6}
LOOP_CHOICES = {
    "stores": ["streaming", "cached"],
    "block": ["16384", "2048", "131072"],
    "pages": ["huge", "small"],
    "threads": [str(n) for n in sorted({CPUS, max(1, CPUS // 2)}, reverse=True)],
}


def thread_choices(work: Work) -> list[str]:
    return [str(n) for n in sorted({1, max(2, CPUS // work.trainers)})]


def mpi_choices(work: Work, btl: str) -> dict[str, list[str]]:
    crowded = work.trainers > CPUS
    choices = {
        "piece": [str(n) for n in (work.size, 4 << 20, 1 << 20, 256 << 10) if n <= work.size],
        "algorithm": list(MPI_ALGORITHMS),
        "in_place": ["1", "0"],
        "yield": ["1"] if crowded else ["0", "1"],
        "bind": ["none"] if crowded else ["hwthread", "none"],
    }
    return choices | ({"single_copy": ["cma", "none"]} if btl == "vader" else {})


def arguments(work: Work) -> list[int]:
    return [work.size, work.steps, work.warmup]


def bare_loop(bench: Bench, work: Work, settings: Settings) -> Sample:
    program = compiled(bench, "cc", "bare_loop.c", f"-DTRAINERS={work.trainers}")
    options = [settings[name] for name in ("threads", "block", "stores", "pages")]
    output = run(bench, [program, *arguments(work), *options])
    return reference.checked(output, work, reference.adam(work.trainers, work.warmup + work.steps))


def gloo(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/torch/bin/python", "peers")
    env = {"OMP_NUM_THREADS": settings["threads"], "GLOO_SOCKET_IFNAME": "lo"}
    options = [work.trainers, settings["buckets"], reference.CHECKED_STEPS]
    output = run(bench, [python, PEERS / "gloo.py", *arguments(work), *map(str, options)], env)
    expected = reference.adam(work.trainers, reference.CHECKED_STEPS, work.warmup + work.steps)
    return reference.checked(output, work, expected)


def mpi(btl: str, bench: Bench, work: Work, settings: Settings) -> Sample:
    launcher = require("mpirun.openmpi", "peers")
    program = compiled(bench, "mpicc.openmpi", "all_reduce.c")
    algorithm = MPI_ALGORITHMS[settings["algorithm"]]
    parameters = {
        "pml": "ob1",
        "btl": f"self,{btl}",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
        "btl_vader_single_copy_mechanism": settings.get("single_copy", "none"),
        "mpi_yield_when_idle": settings["yield"],
        "coll_tuned_use_dynamic_rules": str(int(algorithm > 0)),
        "coll_tuned_allreduce_algorithm": str(algorithm),
    }
    launch = [launcher, "--allow-run-as-root", "--oversubscribe", "--bind-to", settings["bind"]]
    options = [settings["piece"], settings["in_place"]]
    output = run(
        bench,
        [*launch, "-n", work.trainers, program, *arguments(work), *options],
        {f"OMPI_MCA_{name}": value for name, value in parameters.items()},
    )
    return reference.checked(output, work, reference.total(work.trainers))


def start_kvstore(group: Group, command: Command, work: Work, settings: Settings) -> dict[str, str]:
    """Starts MXNet's scheduler and servers, and returns the variables of a worker."""
    env = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": str(free_port()),
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_NUM_WORKER": str(work.trainers),
        "DMLC_NUM_SERVER": settings["servers"],
        "OMP_NUM_THREADS": settings["threads"],
    }
    for role in ["scheduler"] + ["server"] * int(settings["servers"]):
        group.start(command, env | {"DMLC_ROLE": role})
    return env | {"DMLC_ROLE": "worker"}


def mxnet(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/peers/mxnet/bin/python", "peers")
    options = [*arguments(work), settings["keys"], reference.CHECKED_STEPS]
    command = [python, str(PEERS / "kvstore.py"), *map(str, options)]
    with Group(bench) as group:
        env = start_kvstore(group, command, work, settings)
        workers = [group.start(command, env) for _ in range(work.trainers)]
        outputs = [group.wait(worker) for worker in workers]
    idle = work.warmup + work.steps
    expected = reference.adam(work.trainers, reference.CHECKED_STEPS, idle, mxnet=True)
    samples = [reference.checked(output, work, expected) for output in outputs]
    return min(samples, key=lambda sample: sample["seconds"])
