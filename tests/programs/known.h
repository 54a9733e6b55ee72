/* Building blocks for programs whose true profile is known. */
#include <time.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* Stops the compiler from dropping a call or turning the one before it into a jump. */
#define BARRIER() __asm__ volatile("" ::: "memory")

/* Enters seccomp's strict mode, in a way that can't be foreseen from the code. */
#define CONFINE() prctl((volatile int){PR_SET_SECCOMP}, SECCOMP_MODE_STRICT)

/* What to call: the function, or with -DBY_POINTER a pointer that the compiler can't see through.
 */
#ifdef BY_POINTER
#define REACH(function)                                                                            \
  ({                                                                                               \
    __typeof__(&function) volatile f_ = function;                                                  \
    f_;                                                                                            \
  })
#else
#define REACH(function) function
#endif

#define CPU_SECONDS(clock)                                                                         \
  ({                                                                                               \
    struct timespec t_;                                                                            \
    clock_gettime(clock, &t_);                                                                     \
    t_.tv_sec + t_.tv_nsec / 1e9;                                                                  \
  })

#define CHAIN(steps)                                                                               \
  do {                                                                                             \
    unsigned long x_ = 1;                                                                          \
    for (long i_ = 0; i_ < (steps); i_++) {                                                        \
      x_ = x_ * 6364136223846793005UL + 1;                                                         \
      __asm__ volatile("" : "+r"(x_));                                                             \
    }                                                                                              \
  } while (0)

/* Uses `units` x 10 ms of this thread's CPU time, in the function where it is written. */
#define SPIN(units)                                                                                \
  do {                                                                                             \
    double end_ = CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) + (units) * 0.01;                           \
    while (CPU_SECONDS(CLOCK_THREAD_CPUTIME_ID) < end_) CHAIN(100000);                             \
  } while (0)
