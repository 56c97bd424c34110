// A model of the array, which runs one command at a time and counts its cycles. The bus moves 8 bytes a cycle.
//
// Both memories are addressed by rows of 8 elements. In main memory, rows lie `stride` elements apart.

#include <stdint.h>

#define EACH(i) for (int i = 0; i < 8; i++)

static int8_t scratchpad[512][8];
static uint32_t accumulator[64][8];  // unsigned, so that sums wrap as the hardware's do
static int64_t cycles;

int64_t array_cycles(void) { return cycles; }

void array_load(int row, const int8_t *source, int stride) {
  EACH(m) EACH(n) scratchpad[row + m][n] = source[m * stride + n];
  cycles += 8;
}

void array_clear(int row) {
  EACH(m) EACH(n) accumulator[row + m][n] = 0;
  cycles += 1;
}

void array_matmul(int row, int a, int b) {
  EACH(m) EACH(k) EACH(n) accumulator[row + m][n] += (uint32_t)(scratchpad[a + m][k] * scratchpad[b + k][n]);
  cycles += 8;
}

void array_store(int32_t *target, int stride, int row) {
  EACH(m) EACH(n) target[m * stride + n] = (int32_t)accumulator[row + m][n];
  cycles += 32;
}
