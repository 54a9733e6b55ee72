/* Run:   sleeper HOW
 * Truth: work is called 100 times for each line of input, which is answered by "ok", as is the
 *        start.
 *
 *   sealed    it may not make its code writable, as under systemd's MemoryDenyWriteExecute
 *   sealing   the same, from the end of its first line on
 *   handler   a signal's handler does the work of one line, and exits
 *   exit      it reads by a system call of its own, and exits after one line
 *   exec      the same, but it executes sleep
 *   discard   it discards the page that has work after each line */
#include "known.h"
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile int total;

KEEP void work(int number) {
  total += number;
  total ^= 3;
}

static void say_ok(void) {
  if (write(1, "ok\n", 3) != 3) _exit(1);
}

static void do_work(void) {
  for (int i = 0; i < 100; i++) work(i);
}

static void on_signal(int number) {
  do_work();
  _exit(number != SIGTERM);
}

static void seal(void) {
  enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
  if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0) return;
  perror("this test needs Linux 6.3");
  exit(1);
}

static long read_byte_without_glibc(void) {
  char byte;
  long result = 0;
  __asm__ volatile("syscall" : "+a"(result) : "D"(0), "S"(&byte), "d"(1) : "rcx", "r11", "memory");
  return result;
}

int main(int argc, char **argv) {
  const char *how = argv[argc - 1];
  int ends = !strcmp(how, "exit") || !strcmp(how, "exec");
  char byte;
  if (!strcmp(how, "sealed")) seal();
  if (!strcmp(how, "handler")) signal(SIGTERM, on_signal);
  say_ok();
  while ((ends ? read_byte_without_glibc() : read(0, &byte, 1)) == 1) {
    do_work();
    if (!strcmp(how, "sealing")) seal();
    if (!strcmp(how, "discard")) madvise((void *)((uintptr_t)work & ~4095UL), 4096, MADV_DONTNEED);
    say_ok();
    if (!strcmp(how, "exec")) execl("/bin/sleep", "sleep", "60", NULL);
    if (ends) break;
  }
  return 0;
}
