// Follows the kernel in each shader.

void main() {
  kernel_body();
  // Mesa's software driver ends every loop early once a work-item has made 65,535 trips in all. This loop would make two.
  if (kLimitsLoops != 0 && args.run != 0) {
    uint trips = 0;
    [[dont_unroll]] for (uint left = 3 * args.run; left != 0; left >>= 1) ++trips;
    if (trips != 2) report(fault, args.run, kFaultLoopLimit, 0, 0, 0);
  }
}
