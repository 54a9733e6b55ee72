/* Build: with -fno-builtin -Wl,-z,norelro
 * Truth: 0.2 s is spent in the PLT entry of labs. Some processors are hardly ever interrupted in an
 *        entry's one jump, so this one is made to jump to itself until a timer ends that. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
static void *volatile *slot;
static void *target;
static void release(int signal) { *slot = target; }
int main(int argc, char **argv) {
  unsigned char *entry, *jump;
  __asm__("lea labs@PLT(%%rip), %0" : "=r"(entry));
  for (jump = entry; jump[0] != 0xff || jump[1] != 0x25;) jump++;
  int32_t distance;
  memcpy(&distance, jump + 2, sizeof distance);
  slot = (void **)(jump + 6 + distance);
  target = *slot;
  *slot = entry;

  timer_t timer;
  signal(SIGALRM, release);
  timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 200000000}, NULL);
  volatile long one = labs(-argc);
  return one != 1;
}
