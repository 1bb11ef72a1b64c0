// What a layer does to each row between its products.

// y = x / sqrt(mean(x^2) + epsilon) * weight. With a `bias` it is a layer norm, which first takes away the mean.
static void norm(const float* x, const float* weight, const float* bias, int64_t rows, int64_t width, double epsilon,
                 float* y) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++) {
    const float* __restrict in = x + row * width;
    float* __restrict out = y + row * width;
    float total = 0, squares = 0;
    if (bias) {
#pragma omp simd reduction(+ : total)
      for (int64_t i = 0; i < width; i++) total += in[i];
    }
    const float mean = total / width;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += (in[i] - mean) * (in[i] - mean);
    const float scale = 1 / sqrtf(squares / width + epsilon);
    if (bias) for (int64_t i = 0; i < width; i++) out[i] = (in[i] - mean) * scale * weight[i] + bias[i];
    else for (int64_t i = 0; i < width; i++) out[i] = in[i] * scale * weight[i];
  }
}

static inline Vector times_sigmoid(Vector x, Vector of) {
  const Vector small = exp_of(of > 0 ? -of : of);  // e^-|of| cannot overflow.
  return (of > 0 ? x : x * small) / (1 + small);
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, as in torch.
static inline Vector gelu(Vector x) {
  const Vector t = 1 / (1 + 0.3275911f * 0.70710678f * (x > 0 ? x : -x));
  Vector series = 1.061405429f * t;
  const float factors[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  for (float factor : factors) series = (series + factor) * t;
  const Vector tail = 0.5f * series * exp_of(-0.5f * x * x);
  return x * (x > 0 ? 1 - tail : tail);
}

// y = f(x), where the `function` is SiLU, GELU, or GELU by tanh, from 0. If it `is_gated`, each row of x has two
// halves a and b, and y = f(a) * b. `width` is that of y, and a multiple of LANES.
static void activate(const float* x, int64_t rows, int64_t width, int64_t function, int64_t is_gated, float* y) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < width; i += LANES) {
      const float* in = x + (is_gated ? 2 : 1) * row * width + i;
      const Vector a = load(in), cubic = 1.59576912f * (a + 0.044715f * a * a * a);
      const Vector value = function == 1 ? gelu(a) : times_sigmoid(a, function == 0 ? a : cubic);
      store(y + row * width + i, is_gated ? value * load(in + width) : value);
    }
}

// The rotary embedding, in place. x is [rows, heads, 2, half], with rows `stride` apart.
static void rotate(float* x, int64_t rows, int64_t stride, int64_t heads, int64_t half, const float* cos,
                   const float* sin) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++)
    for (int64_t head = 0; head < heads; head++) {
      float *first = x + row * stride + 2 * head * half, *second = first + half;
#pragma omp simd
      for (int64_t i = 0; i < half; i++) {
        const float a = first[i], b = second[i], c = cos[row * half + i], s = sin[row * half + i];
        first[i] = a * c - b * s;
        second[i] = b * c + a * s;
      }
    }
}
