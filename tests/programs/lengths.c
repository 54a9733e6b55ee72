/* Calls request 1,000 times: most take 0.2 ms, every 40th 3 ms, and the 501st sleeps for 50 ms.
 * Prints when each began and how long it took, as request itself saw that and as its caller did. */
#include "known.h"
#include <stdio.h>
#include <unistd.h>
static double inner[1000], outer[1000], starts[1000];

KEEP void request(int number) {
  double began = CPU_SECONDS(CLOCK_MONOTONIC), now;
  if (number == 501) usleep(50000);
  do now = CPU_SECONDS(CLOCK_MONOTONIC);
  while (now < began + (number % 40 ? 0.0002 : 0.003));
  inner[number] = now - began;
}

int main(void) {
  for (int i = 0; i < 1000; i++) {
    starts[i] = CPU_SECONDS(CLOCK_REALTIME);
    double began = CPU_SECONDS(CLOCK_MONOTONIC);
    request(i);
    outer[i] = CPU_SECONDS(CLOCK_MONOTONIC) - began;
  }
  for (int i = 0; i < 1000; i++) printf("%.6f %.9f %.9f\n", starts[i], inner[i], outer[i]);
}
