// Truth: while the main thread calls draft 10 times (0.1 s), the thread "clerk" has std::sort call
// precedes, and then calls serve 20 times (0.2 s), of which the eighth also naps for 0.25 s. After
// both, the main thread rests for 0.35 s, and calls review 15 times (0.15 s).
#include "known.h"
#include <algorithm>
#include <pthread.h>
#include <unistd.h>
#include <vector>

namespace office {
KEEP void draft() { SPIN(1); }
KEEP void review() { SPIN(1); }
KEEP void nap() { usleep(250000); }
KEEP void rest() { usleep(350000); }
KEEP bool precedes(int one, int other) { return one < other; }
KEEP void serve(int number) {
  SPIN(1);
  if (number == 7) nap();
}

template <typename Sheet, int count> struct Cabinet {
  KEEP static void tidy() {
    std::vector<Sheet> sheets(count);
    for (int i = 0; i < count; i++) sheets[i] = i * 7919L % 100003;
    std::sort(sheets.begin(), sheets.end(), precedes);
  }
};

KEEP void *clerk(void *nothing) {
  pthread_setname_np(pthread_self(), "clerk");
  Cabinet<int, 100000>::tidy();
  Cabinet<long, 10>::tidy();
  for (int i = 0; i < 20; i++) serve(i);
  return nothing;
}
} // namespace office

int main() {
  pthread_t thread;
  pthread_create(&thread, nullptr, office::clerk, nullptr);
  for (int i = 0; i < 10; i++) office::draft();
  pthread_join(thread, nullptr);
  office::rest();
  for (int i = 0; i < 15; i++) office::review();
}
