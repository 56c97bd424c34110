// Stands in for the accelerator: replace the loops with its driver's calls, or with inline assembly.
//
// Each pointer is to a tile's first element. A row is contiguous, and rows lie `*_row` elements apart.

#include <stdint.h>

void tile_matmul(int32_t *restrict c, int c_row, const int8_t *a, int a_row, const int8_t *b, int b_row) {
  for (int m = 0; m < 8; m++)
    for (int k = 0; k < 16; k++)
      for (int n = 0; n < 8; n++) c[m * c_row + n] += a[m * a_row + k] * b[k * b_row + n];
}
