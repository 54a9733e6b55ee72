/* Preloaded, this has the kernel do the least that stubs need of it, and patches nothing. It copies
 * the pages of each file's functions. In the first process, it also fills a file in memory of that
 * size, as the stubs and their unwind tables do. */
#define _GNU_SOURCE
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096UL
#define POPULATE_WRITE 23

/* The index of a file's unwind tables. It lists the functions in order, by their distance from it.
 */
struct index {
  uint32_t formats, tables, count;
  int32_t functions[][2];
};

static int stubs = -1;

static void copy(const struct index *index) {
  static char piece[1 << 16];
  char *start = (char *)index + index->functions[0][0];
  start -= (uintptr_t)start % PAGE;
  size_t bytes = (char *)index + index->functions[index->count - 1][0] - start;
  if (mprotect(start, bytes, PROT_READ | PROT_WRITE | PROT_EXEC) ||
      madvise(start, bytes, POPULATE_WRITE) || mprotect(start, bytes, PROT_READ | PROT_EXEC))
    abort();
  for (size_t done = 0; stubs >= 0 && done + sizeof piece <= bytes; done += sizeof piece)
    if (write(stubs, piece, sizeof piece) < 0) abort();
}

static int visit(struct dl_phdr_info *file, size_t size, void *unused) {
  (void)size, (void)unused;
  int is_loader = file->dlpi_addr == getauxval(AT_BASE);
  if (is_loader || file->dlpi_addr == getauxval(AT_SYSINFO_EHDR)) return 0;
  for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
       part++) {
    const struct index *index = (const struct index *)(file->dlpi_addr + part->p_vaddr);
    if (part->p_type == PT_GNU_EH_FRAME && part->p_memsz > sizeof *index) copy(index);
  }
  return 0;
}

__attribute__((constructor)) static void begin(void) {
  if (getenv("FLOOR_IS_FIRST")) stubs = memfd_create("stubs", MFD_CLOEXEC);
  unsetenv("FLOOR_IS_FIRST");
  dl_iterate_phdr(visit, 0);
}
