/* Two threads pass a byte to and fro through pipes, as often as the argument says. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static int there[2], back[2];

static void *pong(void *nothing) {
  char byte;
  while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {
  }
  return nothing;
}

int main(int count, char **arguments) {
  pthread_t thread;
  char byte = 0;
  if (count < 2 || pipe(there) || pipe(back) || pthread_create(&thread, 0, pong, 0)) return 1;
  for (long left = atol(arguments[1]); left > 0; left--)
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
  close(there[1]);
  return pthread_join(thread, 0);
}
