// A model of the instruction. It counts one cycle for each call, and nothing for loads and stores.

#include <stdint.h>

static int64_t cycles;

int64_t vector_cycles(void) { return cycles; }

// Sums are unsigned here, so that they wrap as the hardware's do.
void vector_dot(uint32_t *c, const int8_t *a, const int8_t *b, int lanes) {
  for (int n = 0; n < lanes; n++)
    for (int k = 0; k < 4; k++) c[n] += (uint32_t)(a[4 * n + k] * b[4 * n + k]);
  cycles += 1;
}
