// What is done to each row of the output layer.

constexpr int64_t SPAN = 64;  // Most spans of a row have nothing of interest, which a few vectors show.

// The k best values, best first and then by index. A NaN counts as the best.
static void best_of_row(const float* in, int64_t width, int64_t k, float* best, int64_t* where) {
  int64_t count = 0;
  for (int64_t start = 0; start < width; start += SPAN) {
    if (count == k && start + SPAN <= width) {
      Integers all_worse = Integers{} - 1;
      UNROLLED for (int64_t i = 0; i < SPAN; i += LANES) all_worse &= load(in + start + i) <= best[k - 1];
      if (!lanes_where(~all_worse)) continue;
    }
    for (int64_t i = start; i < smaller(width, start + SPAN); i++) {
      auto beats = [&](float listed) { return listed == listed && !(in[i] <= listed); };
      if (count == k && !beats(best[k - 1])) continue;
      int64_t place = count < k ? count++ : k - 1;
      for (; place > 0 && beats(best[place - 1]); place--)
        best[place] = best[place - 1], where[place] = where[place - 1];
      best[place] = in[i], where[place] = i;
    }
  }
}

static void top_k(const float* x, int64_t rows, int64_t width, int64_t k, float* values, int64_t* indices) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++) best_of_row(x + row * width, width, k, values + row * k, indices + row * k);
}

// The log of the sum of e^(x - largest), where no value is above `largest`.
static float log_total_of(const float* x, int64_t width, float largest) {
  double total = 0;
  int64_t start = 0;
  for (; start + 4 * SPAN <= width; start += 4 * SPAN) {
    Vector sums = {};
    for (int64_t i = start; i < start + 4 * SPAN; i += LANES) sums += exp_of(load(x + i) - largest);
    total += sum_of(sums);
  }
  for (; start < width; start++) total += expf(x[start] - largest);
  return log(total);
}

// In place. A row with any NaN becomes all NaN.
static void normalize_row(float* x, int64_t width) {
  Vector highest[4] = {Vector{} + x[0], Vector{} + x[0], Vector{} + x[0], Vector{} + x[0]};
  int64_t i = 0;
  for (; i + 4 * LANES <= width; i += 4 * LANES)
    UNROLLED for (int v = 0; v < 4; v++) highest[v] = larger(load(x + i + v * LANES), highest[v]);
  float largest = largest_of(larger(larger(highest[0], highest[1]), larger(highest[2], highest[3])));
  for (; i < width; i++) largest = x[i] > largest ? x[i] : largest;
  const float log_total = log_total_of(x, width, largest);
  for (i = 0; i < width; i++) x[i] = x[i] - largest - log_total;
}

static void log_softmax(float* x, int64_t rows, int64_t width) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++) normalize_row(x + row * width, width);
}

// ---- From logits that came from rounded weights, to log-probabilities that are exact wherever it matters ----

constexpr int64_t MOST_BEST = 64;
constexpr float DEVIATIONS = 8;  // A sum of rounding errors is this far above its mean less than once in 10^13.
constexpr float MOST_MASS_ERROR = 1e-6f;  // A token stays rough if it moves its row's mass by less than this share.

struct OutputWeights {
  const void* matrix;  // [tokens, width] as the model has it
  const float *bias, *scale;  // [tokens] The rounded weights are whole multiples of the scale.
  const float* balance;  // [width] what the features were multiplied by
  int64_t tokens, width, type;  // The types are float32, float16 and bfloat16, from 0.
  double usual_scale;
};

constexpr int TOKENS = 3, MOST_ROWS = 4;  // of a tile, whose sums must fit in the registers

// The exact logits of a few `tokens`, for up to ROWS of the `rows` in `features`. The width is a multiple of LANES.
// It reads the model's own matrix, so that no second copy of it takes room.
template <int ROWS, typename Weight>
static void exact_tile(const OutputWeights& w, const float* features, int64_t rows, const int64_t* tokens,
                       float* logits) {
  if constexpr (ROWS > 1)
    if (rows < ROWS) return exact_tile<ROWS - 1, Weight>(w, features, rows, tokens, logits);
  const int64_t width = w.width;
  Vector sums[ROWS][TOKENS] = {}, weights[TOKENS];
  for (int64_t i = 0; i < width; i += LANES) {
    UNROLLED for (int t = 0; t < TOKENS; t++)
      weights[t] = in_register(load((const Weight*)w.matrix + tokens[t] * width + i));
    UNROLLED for (int r = 0; r < ROWS; r++) {
      const Vector x = in_register(load(features + r * width + i));
      UNROLLED for (int t = 0; t < TOKENS; t++) sums[r][t] += x * weights[t];
    }
  }
  UNROLLED for (int r = 0; r < ROWS; r++)
    UNROLLED for (int t = 0; t < TOKENS; t++) logits[r * w.tokens + tokens[t]] = sum_of(sums[r][t]) + w.bias[tokens[t]];
}

// A tile's tokens come from distant parts of the vocabulary, which memory serves as several streams.
static void exact_logits(const OutputWeights* w, const float* features, int64_t rows, float* logits) {
  const auto kernel = w->type == 0   ? exact_tile<MOST_ROWS, float>
                      : w->type == 1 ? exact_tile<MOST_ROWS, Float16>
                                     : exact_tile<MOST_ROWS, BFloat16>;
  const int64_t part = (w->tokens + TOKENS - 1) / TOKENS, block = 16;
#pragma omp for nowait
  for (int64_t start = 0; start < part; start += block)
    for (int64_t row = 0; row < rows; row += MOST_ROWS)
      for (int64_t first = start; first < smaller(part, start + block); first++) {
        int64_t tokens[TOKENS];
        for (int t = 0; t < TOKENS; t++) tokens[t] = smaller(first + t * part, w->tokens - 1);
        kernel(*w, features + row * w->width, rows - row, tokens, logits + row * w->tokens);
      }
}

// Makes a row's logits exact, a tile at a time. The last few wait until `finish`.
template <typename Weight>
struct Recomputing {
  const OutputWeights& w;
  const float* features;
  float* logits;
  int64_t waiting[TOKENS] = {}, count = 0;

  void add(int64_t token) {
    waiting[count++] = token;
    if (count == TOKENS) finish();
  }

  void finish() {
    for (int64_t t = count; t < TOKENS; t++) waiting[t] = waiting[0];
    if (count) exact_tile<1, Weight>(w, features, 1, waiting, logits);
    count = 0;
  }
};

template <typename Weight>
static void settle_row(const OutputWeights& w, const float* features, int64_t k, const int64_t* named, int64_t count,
                       float* logits) {
  // Each weight's error is uniform within a step. So a logit's standard error is `spread` times its token's scale.
  float squares = 0, best[MOST_BEST];
  for (int64_t i = 0; i < w.width; i++) squares += features[i] * w.balance[i] * features[i] * w.balance[i];
  const float spread = sqrtf(squares / 12), half_variance = squares / 24;
  // An error raises a probability by more than the opposite error lowers it, and this makes up for that.
  for (int64_t t = 0; t < w.tokens; t++) logits[t] -= half_variance * w.scale[t] * w.scale[t];
  for (int64_t i = 0; i < count; i++) logits[named[i] % w.tokens] = -INFINITY;

  int64_t where[MOST_BEST];
  best_of_row(logits, w.tokens, k, best, where);
  const float log_mass = best[0] + log_total_of(logits, w.tokens, best[0]);
  Recomputing<Weight> exact = {w, features, logits};
  for (int64_t i = 0; i < k; i++) exact.add(where[i]);
  exact.finish();
  float to_rank = INFINITY;  // The true k best are at least this good.
  for (int64_t i = 0; i < k; i++) to_rank = fminf(to_rank, logits[where[i]]);
  const float to_weigh = log_mass + logf(MOST_MASS_ERROR / (spread * w.usual_scale));
  auto matters = [&](auto logit, auto scale) {
    return (logit >= to_weigh) | (logit + (DEVIATIONS * spread + half_variance * scale) * scale >= to_rank);
  };
  for (int64_t start = 0; start < w.tokens; start += LANES) {
    if (start + LANES <= w.tokens && !lanes_where(matters(load(logits + start), load(w.scale + start)))) continue;
    for (int64_t t = start; t < smaller(w.tokens, start + LANES); t++)
      if (matters(logits[t], w.scale[t])) exact.add(t);
  }
  for (int64_t i = 0; i < count; i++) exact.add(named[i] % w.tokens);
  exact.finish();
  normalize_row(logits, w.tokens);
}

// In place. Exact are the `cells` of `logits` [rows, tokens], each row's k best among the others, and those that hold
// the others' mass. Row r has the cells from `starts[r]` to `starts[r + 1]`.
static void settle(const OutputWeights* w, const float* features, int64_t rows, int64_t k, const int64_t* cells,
                   const int64_t* starts, float* logits) {
  const auto kernel = w->type == 0 ? settle_row<float> : w->type == 1 ? settle_row<Float16> : settle_row<BFloat16>;
#pragma omp for schedule(dynamic) nowait
  for (int64_t r = 0; r < rows; r++)
    kernel(*w, features + r * w->width, k, cells + starts[r], starts[r + 1] - starts[r], logits + r * w->tokens);
}
