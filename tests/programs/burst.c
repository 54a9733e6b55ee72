/* Calls steady 10 times, spike 30 times and steady 10 times, for 10 ms of CPU time each, and rests
 * for 0.4 s before and after the spikes. Prints the times of day at which those began and ended. */
#include "known.h"
#include <stdio.h>
#include <unistd.h>
KEEP void steady(void) { SPIN(1); }
KEEP void spike(void) { SPIN(1); }
KEEP void rest(void) {
  usleep(400000);
  BARRIER();
}
int main(void) {
  for (int i = 0; i < 10; i++) steady();
  rest();
  double began = CPU_SECONDS(CLOCK_REALTIME);
  for (int i = 0; i < 30; i++) spike();
  double ended = CPU_SECONDS(CLOCK_REALTIME);
  rest();
  for (int i = 0; i < 10; i++) steady();
  printf("%f %f\n", began, ended);
}
