/* Truth: threads "mixer", "physics" and "render" use 0.2, 0.4 and 0.6 s of CPU in
 * functions of the same names. They block every signal, as pool threads often do. */
#define _GNU_SOURCE
#include "known.h"
#include <pthread.h>
#include <signal.h>
#define JOB(name, units)                                                                           \
  KEEP void *name(void *unused) {                                                                  \
    sigset_t all;                                                                                  \
    sigfillset(&all);                                                                              \
    pthread_sigmask(SIG_BLOCK, &all, 0);                                                           \
    pthread_setname_np(pthread_self(), #name);                                                     \
    SPIN(units);                                                                                   \
    return 0;                                                                                      \
  }
JOB(mixer, 20)
JOB(physics, 40)
JOB(render, 60)
int main(void) {
  void *(*jobs[])(void *) = {mixer, physics, render};
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, jobs[i], 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
  return 0;
}
