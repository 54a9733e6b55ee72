/* Truth: MPI rank r calls relax 100 (r + 1) times. Rank 0 prints the sum. */
#include "known.h"
#include <mpi.h>
#include <stdio.h>
KEEP int relax(int done) {
  BARRIER();
  return done + 1;
}
int main(int argc, char **argv) {
  int rank, done = 0, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; i < 100 * (rank + 1); i++) done = relax(done);
  MPI_Reduce(&done, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
  if (!rank) printf("%d\n", sum);
  return MPI_Finalize();
}
