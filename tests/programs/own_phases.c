/* Drives glibc's profiler itself. With an argument, it first says "ok" and waits for a line.
 * Truth: phase1.out has 50 calls of first, and phase2.out 100 of second. Nobody counts skipped. */
#include "known.h"
#include <stdio.h>
#include <sys/gmon.h>
extern char __executable_start[], etext[];
void moncontrol(int on);
KEEP void first(void) { BARRIER(); }
KEEP void second(void) { BARRIER(); }
KEEP void skipped(void) { BARRIER(); }
int main(int argc, char **argv) {
  if (argc > 1 && puts("ok") && !fflush(stdout)) getchar();
  for (int i = 0; i < 50; i++) first();
  moncontrol(0);
  skipped();
  _mcleanup();
  if (rename("gmon.out", "phase1.out")) return 1;
  monstartup((unsigned long)__executable_start, (unsigned long)etext);
  for (int i = 0; i < 100; i++) second();
  _mcleanup();
  /* An old glibc would free its tables twice at the exit. */
  monstartup((unsigned long)__executable_start, (unsigned long)etext);
  return rename("gmon.out", "phase2.out") ? 2 : 0;
}
