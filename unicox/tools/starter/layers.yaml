# Operations to tune. A const tensor is known before the first run, so it is packed once.

- name: dense
  does: y[m, n] += x[m, k] * w[n, k]
  tensors:
    x: i8[30, 100]
    w: const i8[64, 100]
    y: i32[30, 64]

- name: conv
  does: y[h, w, o] += x[h + r - 1, w + s - 1, c] * f[o, r, s, c]
  tensors:
    x: i8[8, 8, 16]
    f: const i8[16, 3, 3, 16]
    y: i32[8, 8, 16]
  pad: {x: 0}
