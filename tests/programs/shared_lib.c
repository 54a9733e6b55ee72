/* Truth: lib_heavy 6 calls from main, 80% of CPU; exe_light 6 calls from main, 10%;
 * exe_callback 6 calls from lib_heavy, 10%. */
#include "known.h"
#ifdef LIB
KEEP void lib_heavy(void (*cb)(void)) {
  cb();
  SPIN(8);
}
#else
void lib_heavy(void (*)(void));
KEEP void exe_light(void) { SPIN(1); }
KEEP void exe_callback(void) { SPIN(1); }
int main(void) {
  for (int i = 0; i < 6; i++) {
    exe_light();
    lib_heavy(exe_callback);
  }
  return 0;
}
#endif
