/* The program on which `arcprof doctor` tries each feature, and with -DPLUGIN=NAME its plugins.
 * It uses no header and no versioned symbol, so that it runs with any glibc.
 *
 *   trial calls              calls leaf 1000 times
 *   trial exec               has a child execute `trial calls`
 *   trial plugins RED BLUE   loads each in turn, and calls red 111 times and blue 222 times
 *   trial wait               writes a byte, and calls leaf 1000 times once its input has ended
 *   trial spin               uses 50 ms in spin */
#define KEEP __attribute__((noinline, used))
#define BARRIER() __asm__ volatile("" ::: "memory")

#ifdef PLUGIN
static KEEP void PLUGIN(void) { BARRIER(); }
void entry(int calls) {
  while (calls--) PLUGIN();
  BARRIER();
}
#else
int fork(void), execv(const char *, char *const[]), wait(int *);
long read(int, void *, unsigned long), write(int, const void *, unsigned long), clock(void);

/* Before glibc 2.34, libc itself has these only under their second names. */
#define OPTIONAL __attribute__((weak))
OPTIONAL void *dlopen(const char *, int), *__libc_dlopen_mode(const char *, int) OPTIONAL;
OPTIONAL void *dlsym(void *, const char *), *__libc_dlsym(void *, const char *) OPTIONAL;
OPTIONAL int dlclose(void *), __libc_dlclose(void *) OPTIONAL;

__attribute__((section(".interp"), used)) static const char loader[] =
    "/lib64/ld-linux-x86-64.so.2";

static KEEP void leaf(void) { BARRIER(); }

static KEEP void spin(void) {
  for (long end = clock() + 50000; clock() < end;)
    for (int i = 0; i < 100000; i++) BARRIER();
}

static int use_plugin(const char *path, int calls) {
  enum { RTLD_NOW = 2 };
  void *plugin = (dlopen ? dlopen : __libc_dlopen_mode)(path, RTLD_NOW);
  if (!plugin) return 1;
  ((void (*)(int))(dlsym ? dlsym : __libc_dlsym)(plugin, "entry"))(calls);
  return (dlclose ? dlclose : __libc_dlclose)(plugin);
}

static KEEP int run(int count, char **words) {
  int status = 0;
  char byte = 0;
  switch (count > 1 ? words[1][0] : 0) {
  case 'e':
    if (!fork()) return execv(words[0], (char *[]){words[0], "calls", 0});
    return wait(&status) < 0 || status;
  case 'p':
    return use_plugin(words[2], 111) || use_plugin(words[3], 222);
  case 's':
    spin();
    return 0;
  case 'w':
    status = write(1, &byte, 1) != 1 || read(0, &byte, 1);
  }
  for (int i = 0; i < 1000; i++) leaf();
  return status;
}

/* Calls __libc_start_main(run, count, words, 0, 0, the loader's finalizer, the stack's end). */
__asm__(".text\n"
        ".globl _start\n"
        "_start: xor %ebp, %ebp\n"
        "mov %rdx, %r9\n"
        "pop %rsi\n"
        "mov %rsp, %rdx\n"
        "and $-16, %rsp\n"
        "push %rax\n"
        "push %rdx\n"
        "xor %r8d, %r8d\n"
        "xor %ecx, %ecx\n"
        "lea run(%rip), %rdi\n"
        "call *__libc_start_main@GOTPCREL(%rip)\n");
#endif
