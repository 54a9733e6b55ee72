/* Run:   moved_text HOW [wait]
 * Puts a copy of its code in anonymous memory, as loaders for huge pages do: in place of one page
 * ("page"), or by moving a copy of it all over the original ("all"). With "memfd" or "tmpfile", the
 * copy of the page is in such a file. It then loads a library. With "wait",
 * it says that it is ready and waits for a line.
 * Truth: heavy takes 0.3 s in 30 calls. Build with -fno-toplevel-reorder -fno-reorder-functions. */
#define _GNU_SOURCE
#include "known.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#define PAGE __attribute__((aligned(4096)))
extern char _init[], etext[];
KEEP PAGE void heavy(void) { SPIN(1); }
PAGE int main(int argc, char **argv) {
  const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
  const int is_all = !strcmp(argv[1], "all");
  char *text = is_all ? _init : (char *)heavy;
  size_t size = is_all ? etext - _init : 4096;
  char *copy = memcpy(mmap(0, size, access, flags, -1, 0), text, size);
  if (is_all) {
    if (mprotect(copy, size, PROT_READ | PROT_EXEC)) return 1;
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text) return 2;
  } else if (strcmp(argv[1], "page")) {
    int file =
        strcmp(argv[1], "memfd") ? open(".", O_TMPFILE | O_RDWR, 0600) : memfd_create("text", 0);
    if (write(file, copy, size) < 0) return 1;
    if (mmap(text, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != text) return 2;
  } else {
    if (mmap(text, size, access, flags | MAP_FIXED, -1, 0) != text) return 1;
    if (mprotect(memcpy(text, copy, size), size, PROT_READ | PROT_EXEC)) return 2;
  }
  if (!dlopen("libm.so.6", RTLD_NOW)) return 3;
  if (argc > 2 && (puts("ready") < 0 || fflush(stdout) || getchar() < 0)) return 4;
  for (int i = 0; i < 30; i++) heavy();
}
