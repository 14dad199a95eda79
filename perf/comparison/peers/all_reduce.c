/* all_reduce BYTES STEPS WARMUP PIECE_BYTES IN_PLACE: MPI's all-reduce alone, with no optimizer. */
#include <mpi.h>

#include "pattern.h"

typedef struct buffers {
    float *gradient, *sum; /* the same, in place */
    size_t count, piece;
} buffers;

/* Pieces that fit the cache can beat one large call. */
static void step(const buffers *b)
{
    for (size_t at = 0; at < b->count; at += b->piece)
        MPI_Allreduce(b->gradient == b->sum ? MPI_IN_PLACE : b->gradient + at, b->sum + at,
                      (int)(b->count - at < b->piece ? b->count - at : b->piece), MPI_FLOAT,
                      MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int rank;
    if (argc != 6)
        return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    size_t steps = strtoul(argv[2], NULL, 10), warmup = strtoul(argv[3], NULL, 10);
    buffers b = {.count = strtoul(argv[1], NULL, 10) / 4, .piece = strtoul(argv[4], NULL, 10) / 4};
    b.sum = new_floats(b.count, true);
    b.gradient = *argv[5] == '1' ? b.sum : new_floats(b.count, true);
    double *marks = calloc(warmup + steps + 1, sizeof *marks);
    if (!marks)
        MPI_Abort(MPI_COMM_WORLD, 1);

    /* Zeros stay finite in place, so the timed steps need no refilling. */
    for (size_t i = 0; i < warmup + steps; i++) {
        marks[i] = now();
        step(&b);
    }
    marks[warmup + steps] = now();
    MPI_Barrier(MPI_COMM_WORLD);

    float period[PERIOD];
    fill_gradient(b.gradient, b.count, rank);
    step(&b);
    for (size_t i = 0; i < PERIOD; i++)
        period[i] = b.sum[i];
    MPI_Bcast(period, PERIOD, MPI_FLOAT, 0, MPI_COMM_WORLD);
    int uniform = repeats(b.sum, b.count, period);
    MPI_Allreduce(MPI_IN_PLACE, &uniform, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0)
        report(marks + warmup, steps, period, uniform);
    return MPI_Finalize();
}
