// What a kernel needs of a real Gemmini beside its commands, which gemmini.hw issues as inline assembly.

#include <stdint.h>

// `flush` empties the unit's TLB, which may hold the pages of another process.
void gemmini_open(int dim, int scratchpad_kib, int accumulator_kib, int bus_bytes, int memory_cycles, int overlap) {
  (void)dim, (void)scratchpad_kib, (void)accumulator_kib, (void)bus_bytes, (void)memory_cycles, (void)overlap;
  __asm__ volatile("fence\n\t.insn r 0x7b, 3, 7, x0, %0, %0" : : "r"(0L) : "memory");
}

void gemmini_close(void) { __asm__ volatile("fence" : : : "memory"); }

int64_t gemmini_cycles(void) {
  int64_t cycles;
  __asm__ volatile("rdcycle %0" : "=r"(cycles));
  return cycles;
}
