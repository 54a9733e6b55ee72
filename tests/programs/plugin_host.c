/* Run:   plugin_host plain|deep|namespace PLUGIN CALLS [PLUGIN CALLS]...
 * Loads each plugin, calls its entry so often, prints the entry's address and unloads it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
  int flags = RTLD_LAZY | (strcmp(argv[1], "deep") ? 0 : RTLD_DEEPBIND);
  for (int at = 2; at + 1 < argc; at += 2) {
    void *plugin = strcmp(argv[1], "namespace") ? dlopen(argv[at], flags)
                                                : dlmopen(LM_ID_NEWLM, argv[at], flags);
    if (!plugin) return puts(dlerror());
    void (*entry)(void) = dlsym(plugin, "entry");
    for (int i = 0; i < atoi(argv[at + 1]); i++) entry();
    printf("%p\n", entry);
    dlclose(plugin);
  }
  return 0;
}
