/* Truth, at -O2: while 12 threads idle, main calls hop 10 times, which jumps to landing (0.1 s),
 * and wipe 40 times, which jumps to memset. It calls landing no other way. Then main_chore takes
 * 0.05 s. Last, left and right each enter the cycle of ping and pong, in which pong takes 0.2 s. */
#include "known.h"
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { IDLERS = 12 };
static char sheet[32 << 20];

KEEP void *idle(void *nothing) {
  pause();
  return nothing;
}
KEEP void landing(void) { SPIN(1); }
KEEP void hop(void) { landing(); }
KEEP void wipe(char *bytes, size_t length) { memset(bytes, 1, length); }
KEEP void main_chore(void) { SPIN(5); }
KEEP void ping(int turns);
KEEP void pong(int turns) {
  SPIN(2);
  if (turns > 1) ping(turns - 1);
  BARRIER();
}
KEEP void ping(int turns) {
  pong(turns);
  BARRIER();
}
KEEP void left(void) {
  ping(5);
  BARRIER();
}
KEEP void right(void) {
  ping(5);
  BARRIER();
}

int main(void) {
  pthread_t thread;
  for (int i = 0; i < IDLERS; i++) pthread_create(&thread, 0, idle, 0);
  for (int i = 0; i < 10; i++) hop();
  for (int i = 0; i < 40; i++) wipe(sheet, sizeof sheet);
  main_chore();
  left();
  right();
  return 0;
}
