// A model of the engine. A job takes 10 cycles to start, and one for each input channel.
//
// Rows and pixels of an image lie `*_row` and `*_pixel` elements apart. The weights have no gaps, because the
// `emit` asks for none of their strides.

#include <stdint.h>

static int64_t cycles;

int64_t engine_cycles(void) { return cycles; }

static int32_t dot(const int8_t *x, const int8_t *w, int channels) {
  int32_t sum = 0;
  for (int c = 0; c < channels; c++) sum += x[c] * w[c];
  return sum;
}

// Sums are unsigned here, so that they wrap as the hardware's do.
void engine_conv3x3(uint32_t *y, int y_row, int y_pixel, const int8_t *x, int x_row, int x_pixel,
                    const int8_t *w, int channels) {
  for (int h = 0; h < 2; h++)
    for (int v = 0; v < 2; v++)
      for (int o = 0; o < 8; o++)
        for (int r = 0; r < 3; r++)
          for (int s = 0; s < 3; s++) {
            const int8_t *pixel = x + (h + r) * x_row + (v + s) * x_pixel;
            y[h * y_row + v * y_pixel + o] += (uint32_t)dot(pixel, w + (9 * o + 3 * r + s) * channels, channels);
          }
  cycles += 10 + channels;
}
