/* Run:   unbothered SCENE
 * Each scene does something that a timer's signal could upset, and prints what it has seen, which
 * is the same on every run. Then it uses 0.2 s in afterwards. */
#define _GNU_SOURCE
#include "known.h"
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FOR_SECONDS(seconds)                                                                       \
  for (double end_ = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + (seconds);                             \
       CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end_;)

static volatile int wrong, signals;
static int ends[2];
static char area[1 << 20];

KEEP void afterwards(void) { SPIN(20); }

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
  sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags},
            0);
}

static void *drain(void *unused) {
  static char theirs[1 << 20];
  while (read(ends[0], theirs, sizeof theirs)) BARRIER();
  return 0;
}

static void *idle(void *unused) {
  for (;;) wrong += pause() < 0 && unused;
  return 0;
}

/* A signal would interrupt these calls, or cut them short. */
static void system_calls(void) {
  pthread_t thread;
  int zeros = open("/dev/zero", O_RDONLY);
  pthread_create(&thread, 0, drain, 0);
  FOR_SECONDS(0.5) {
    wrong += nanosleep(&(struct timespec){0, 20000}, 0) < 0;
    wrong += write(ends[1], area, 200000) != 200000;
    wrong += read(zeros, area, sizeof area) != sizeof area;
  }
}

static void note_cleanup(void *unused) { signals++; }

static void *spin_until_cancelled(void *unused) {
  pthread_cleanup_push(note_cleanup, 0);
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
  wrong += write(ends[1], "", 1) != 1;
  for (;;) BARRIER();
  pthread_cleanup_pop(0);
}

/* glibc installs handlers of its own for these, one of them for the timers' signal. */
static void cancellation(void) {
  for (int round = 0; round < 20; round++) {
    pthread_t thread;
    pthread_create(&thread, 0, spin_until_cancelled, 0);
    wrong += read(ends[0], area, 1) != 1;
    FOR_SECONDS(0.005) wrong += setgid(getgid()) != 0;
    pthread_cancel(thread);
    pthread_join(thread, 0);
  }
  wrong += signals != 20;
}

static pthread_t main_thread;
KEEP void own_loop(void) {
  while (signals < 40) BARRIER();
}

static void on_profile(int number, siginfo_t *details, void *context) {
  char *place = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  char *frame = __builtin_frame_address(0);
  char *interrupted = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RSP];
  if (signals == 40) return;
  wrong += !pthread_equal(pthread_self(), main_thread) || details->si_signo != SIGPROF;
  wrong += (size_t)(place - (char *)own_loop) > 64 || (size_t)(interrupted - frame) > 20000;
  signals++;
}

/* Its signal comes at the same ticks as ours. It must find this thread in own_loop, on its own
 * stack. */
static void own_profiler(void) {
  pthread_t thread;
  main_thread = pthread_self();
  pthread_create(&thread, 0, idle, area);
  handle(SIGPROF, on_profile, SA_ONSTACK);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 50000}}, 0);
  own_loop();
  setitimer(ITIMER_PROF, &(struct itimerval){{0}}, 0);
}

static int is_in_area(void *address) { return (size_t)((char *)address - area) < sizeof area; }

static void on_own_stack(int number, siginfo_t *details, void *context) {
  stack_t stack;
  sigaltstack(0, &stack);
  wrong += !is_in_area(&stack) || stack.ss_flags != SS_ONSTACK;
  wrong += !sigaltstack(&stack, 0) || errno != EPERM;
  void *frames[32];
  wrong += backtrace(frames, 32) < 4;
  if (number == SIGUSR1) SPIN(5);
  signals++;
}

/* It has none at first. Its handlers run on the one that it sets, and nothing else touches that. */
static void alternate_stack(void) {
  stack_t old, own = {.ss_sp = area, .ss_size = sizeof area};
  void *frame;
  backtrace(&frame, 1);
  wrong += !sigaltstack(&(stack_t){.ss_sp = area, .ss_size = 100}, 0) || errno != ENOMEM;
  wrong += !sigaltstack((stack_t *)8, 0) || errno != EFAULT;
  wrong += sigaltstack(&own, &old) || old.ss_flags != SS_DISABLE;
  SPIN(5);
  for (size_t at = 0; at < sizeof area; at++) wrong += area[at];
  sigset_t both, before;
  sigemptyset(&both);
  for (int number = SIGUSR1; number <= SIGUSR2; number += SIGUSR2 - SIGUSR1) {
    handle(number, on_own_stack, SA_ONSTACK);
    sigaddset(&both, number);
  }
  sigprocmask(SIG_BLOCK, &both, &before);
  raise(SIGUSR1), raise(SIGUSR2);
  sigprocmask(SIG_SETMASK, &before, 0);
  wrong += sigaltstack(0, &old) || old.ss_sp != area || old.ss_flags || signals != 2;
}

static sigjmp_buf way_out;
static void on_overflow(int number, siginfo_t *details, void *context) { siglongjmp(way_out, 1); }

KEEP int descend(volatile char *outer) {
  volatile char room[1000] = {*outer};
  return wrong > 1000 ? 0 : descend(room) + room[1];
}

static void stack_overflow(void) {
  sigaltstack(&(stack_t){.ss_sp = area, .ss_size = sizeof area}, 0);
  handle(SIGSEGV, on_overflow, SA_ONSTACK);
  FOR_SECONDS(0.1) if (!sigsetjmp(way_out, 1)) wrong += 1 + descend("");
}

static void on_plain(int number) {}

/* It reads back what it has set. */
static void actions(void) {
  struct sigaction old, plain = {.sa_handler = on_plain, .sa_flags = SA_RESETHAND};
  sigaction(SIGUSR1, &plain, 0);
  handle(SIGUSR2, on_profile, 0);
  wrong += system("exit 0") != 0;
  sigaction(SIGUSR1, 0, &old);
  wrong += old.sa_handler != on_plain || old.sa_flags & SA_SIGINFO;
  sigaction(SIGUSR2, &plain, &old);
  wrong += old.sa_sigaction != on_profile || !(old.sa_flags & SA_SIGINFO);
  raise(SIGUSR1);
  sigaction(SIGUSR1, 0, &old);
  wrong += old.sa_handler != SIG_DFL || old.sa_flags & SA_SIGINFO;
  sigset_t mask;
  sigprocmask(SIG_BLOCK, 0, &mask);
  wrong += *(long *)&mask != 0;
}

KEEP void in_fiber(void) { CHAIN(100000000); }

/* The fiber has no room for a signal's frame, and the page after its stack is not there. */
static void small_stack(void) {
  enum { PAGE = 4096, ROOM = 1024 };
  static ucontext_t outside, inside;
  char *page = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page + PAGE, PAGE);
  getcontext(&inside);
  inside.uc_stack = (stack_t){.ss_sp = page + PAGE - ROOM, .ss_size = ROOM};
  inside.uc_link = &outside;
  makecontext(&inside, in_fiber, 0);
  swapcontext(&outside, &inside);
  for (int at = 0; at < PAGE - ROOM; at++) wrong += page[at] != 0;
}

static int count_timers(void) {
  char line[100];
  int count = 0;
  FILE *timers = fopen("/proc/self/timers", "r");
  while (timers && fgets(line, sizeof line, timers)) count += !strncmp(line, "ID:", 3);
  if (timers) fclose(timers);
  return count;
}

static void *leave(void *how) {
  if (how) pthread_exit(0);
  return 0;
}

static void ended_threads(void) {
  int before = count_timers();
  for (int round = 0; round < 300; round++) {
    pthread_t thread;
    pthread_create(&thread, 0, leave, round % 2 ? area : 0);
    pthread_join(thread, 0);
  }
  wrong += count_timers() != before;
}

/* It is run with a low limit on pending signals, of which it needs one. */
static void many_threads(void) {
  for (int count = 0; count < 300; count++) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
  }
  sigset_t set;
  sigemptyset(&set), sigaddset(&set, SIGRTMIN);
  pthread_sigmask(SIG_BLOCK, &set, 0);
  wrong += pthread_sigqueue(pthread_self(), SIGRTMIN, (union sigval){0}) != 0;
}

/* A child that it traces stops for no signal but its own. */
static void tracing(void) {
  int status, child = fork();
  if (!child) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    SPIN(5);
    _exit(0);
  }
  wrong += waitpid(child, &status, 0) < 0 || status;
}

static void on_alarm(int number, siginfo_t *details, void *context) { signals++; }

static void on_interruption(int number, siginfo_t *details, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  wrong += registers[REG_RAX] == SYS_read && registers[REG_RCX] == registers[REG_RIP] + 2;
}

/* Now and then a tick meets one of these reads before it sleeps. No alarm may restart it. */
static void interruption(void) {
  handle(SIGALRM, on_interruption, 0);
  FOR_SECONDS(0.5) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 30}}, 0);
    wrong += read(ends[0], area, 1) >= 0 || errno != EINTR;
  }
  setitimer(ITIMER_REAL, &(struct itimerval){{0}}, 0);
}

/* A tick meets most of these calls as they look at their descriptors, and a stop then breaks their
 * sleep, which they go on with. */
static void stops(void) {
  enum { COUNT = 1000 };
  static struct pollfd waited[COUNT];
  for (int at = 0; at < COUNT; at++) waited[at] = (struct pollfd){.fd = ends[0], .events = POLLIN};
  int parent = getpid(), child = fork();
  while (!child) {
    kill(parent, SIGSTOP), usleep(200);
    kill(parent, SIGCONT), usleep(500);
  }
  /* glibc may have other code for a program with threads. */
  pthread_t thread;
  FOR_SECONDS(0.05) wrong += poll(waited, COUNT, 1) != 0;
  pthread_create(&thread, 0, idle, 0);
  FOR_SECONDS(0.05) wrong += poll(waited, COUNT, 1) != 0;
  /* It must not end between its two signals. */
  if (!fork()) {
    kill(child, SIGKILL), usleep(100000), kill(parent, SIGCONT);
    _exit(0);
  }
  wait(0), wait(0);
}

static char *first_frame;

static void on_either_timer(int number, siginfo_t *details, void *context) {
  wrong += (size_t)(first_frame - (char *)__builtin_frame_address(0)) > 1 << 22;
  wrong += details->si_signo != number;
  __atomic_add_fetch(&signals, 1, __ATOMIC_RELAXED);
}

/* One signal often comes as the other is being delivered. Both handlers run on its own stack. */
static void two_signals(void) {
  timer_t timers[2];
  first_frame = (char *)__builtin_frame_address(0) + 4096;
  for (int at = 0; at < 2; at++) {
    long period = at ? 200003 : 274001;
    handle(SIGRTMIN + at, on_either_timer, at ? SA_ONSTACK : 0);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN + at}, timers + at);
    timer_settime(timers[at], 0, &(struct itimerspec){{0, period}, {0, period}}, 0);
  }
  while (signals < 10000) BARRIER();
  timer_delete(timers[0]), timer_delete(timers[1]);
}

static ucontext_t fiber, first_home, second_home;
static void on_preemption(int number) { swapcontext(&fiber, &first_home); }

static void wander(void) {
  raise(SIGUSR1);
  setcontext(&second_home);
}

static void *adopt_fiber(void *unused) {
  swapcontext(&second_home, &fiber);
  SPIN(30);
  return 0;
}

/* A fiber is put aside in a handler, and returns from that in another thread. */
static void migration(void) {
  pthread_t thread;
  signal(SIGUSR1, on_preemption);
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = area, .ss_size = sizeof area};
  makecontext(&fiber, wander, 0);
  swapcontext(&first_home, &fiber);
  pthread_create(&thread, 0, adopt_fiber, 0);
  SPIN(30);
  pthread_join(thread, 0);
}

/* Its child is born with no handlers, where the kernel can do that. */
static void cleared_handlers(void) {
  enum { CLONE3_CALL = 435 };
  unsigned long arguments[8] = {[0] = 1UL << 32, [4] = SIGCHLD};
  int status, child = (int)syscall(CLONE3_CALL, arguments, sizeof arguments);
  if (!child) {
    SPIN(5);
    _exit(0);
  }
  wrong += child > 0 && (waitpid(child, &status, 0) < 0 || status);
}

/* Many a tick meets it just before a call that never fails, with the registers of the last one. */
static void calls_not_yet_made(void) {
  long pid = getpid(), result;
  handle(SIGPROF, on_alarm, 0);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
  while (signals < 150) {
    __asm__ volatile("pause\n syscall" : "=a"(result) : "a"(SYS_getpid) : "rcx", "r11");
    wrong += result != pid;
  }
  setitimer(ITIMER_PROF, &(struct itimerval){{0}}, 0);
}

/* These masks have even the signals that glibc keeps for itself. */
static void full_masks(void) {
  struct sigaction old, masked = {.sa_handler = on_plain};
  memset(&masked.sa_mask, 0xff, sizeof masked.sa_mask);
  sigaction(SIGUSR1, &masked, 0), sigaction(SIGUSR1, 0, &old);
  wrong += !(*(long *)&old.sa_mask >> 32 & 1);
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &masked.sa_mask, 0, 8);
  SPIN(5);
  wrong += syscall(SYS_rt_sigtimedwait, &masked.sa_mask, 0, &(struct timespec){0}, 8) >= 0;
}

static const struct scene {
  const char *name;
  void (*play)(void);
} SCENES[] = {{"system_calls", system_calls},
              {"cancellation", cancellation},
              {"own_profiler", own_profiler},
              {"alternate_stack", alternate_stack},
              {"stack_overflow", stack_overflow},
              {"actions", actions},
              {"small_stack", small_stack},
              {"ended_threads", ended_threads},
              {"many_threads", many_threads},
              {"tracing", tracing},
              {"interruption", interruption},
              {"stops", stops},
              {"two_signals", two_signals},
              {"migration", migration},
              {"cleared_handlers", cleared_handlers},
              {"calls_not_yet_made", calls_not_yet_made},
              {"full_masks", full_masks},
              {0}};

int main(int argc, char **argv) {
  const struct scene *scene = SCENES;
  while (scene->name && strcmp(scene->name, argv[1])) scene++;
  if (!scene->name || pipe(ends)) return 2;
  scene->play();
  afterwards();
  printf("%d wrong\n", wrong);
  return 0;
}
