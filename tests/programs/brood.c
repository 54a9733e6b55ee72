/* Keeps 600 children alive at once, and prints the largest size in KiB that any has had.
 * Truth: each child calls work once. */
#include "known.h"
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILDREN 600

KEEP long work(void) {
  long pages = 0;
  FILE *sizes = fopen("/proc/self/statm", "r");
  return sizes && fscanf(sizes, "%ld", &pages) == 1 ? 4 * pages : -1;
}

int main(void) {
  long *sizes = mmap(0, 8 * CHILDREN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  long largest = 0;
  int gate[2];
  if (pipe(gate)) return 1;
  for (int i = 0; i < CHILDREN; i++) {
    if (fork()) continue;
    close(gate[1]);
    sizes[i] = work();
    _exit(read(gate[0], gate, 1));
  }
  close(gate[1]);
  while (wait(0) > 0) continue;
  for (int i = 0; i < CHILDREN; i++) largest = sizes[i] > largest ? sizes[i] : largest;
  return printf("%ld\n", largest) < 0;
}
