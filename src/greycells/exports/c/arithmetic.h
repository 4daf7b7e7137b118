/* Vectors of floats where GCC or Clang has them, and otherwise single floats in plain C99. */
#if !defined(MODEL_PLAIN) && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9))
#if defined(__AVX512F__)
#define MODEL_LANES 16
#elif defined(__AVX2__)
#define MODEL_LANES 8
#elif defined(__SSE2__) || defined(__aarch64__)
#define MODEL_LANES 4
#endif
#endif

#ifdef MODEL_LANES
typedef float model_vector __attribute__((vector_size(4 * MODEL_LANES)));
typedef int32_t model_mask __attribute__((vector_size(4 * MODEL_LANES)));
typedef uint32_t model_word __attribute__((vector_size(4 * MODEL_LANES)));
#define MODEL_CAST(x, type) __builtin_convertvector(x, type)
#define MODEL_ALIGNED __attribute__((aligned(4 * MODEL_LANES)))
#define MODEL_INLINE static inline __attribute__((always_inline, unused))
#define MODEL_UNROLL _Pragma("GCC unroll 16")
#else
#define MODEL_LANES 1
typedef float model_vector;
typedef int32_t model_mask;
typedef uint32_t model_word;
#define MODEL_CAST(x, type) ((type)(x))
#define MODEL_ALIGNED
#define MODEL_INLINE MODEL_FUNCTION
#endif

/* Rows are filled up to whole vectors. What lies in the padding is computed, and never used. */
#define MODEL_PADDED(n) (((n) + MODEL_LANES - 1) / MODEL_LANES * MODEL_LANES)
#define MODEL_ROW(n) MODEL_PADDED((n) + MODEL_LANES - 1) /* a vector may start at any of the n */

MODEL_INLINE void model_copy(float *to, const float *from, int32_t count) {
    memcpy(to, from, (size_t)count * sizeof(float));
}

/* Zero the padding of a row, before its n values are written. */
MODEL_INLINE void model_clear(float *row, int32_t n) {
    const int32_t whole = n / MODEL_LANES * MODEL_LANES;
    for (int32_t i = whole; i < MODEL_ROW(n); i++) row[i] = 0;
}

MODEL_INLINE model_vector model_get(const float *from) {
    model_vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

MODEL_INLINE void model_put(float *to, model_vector x) { memcpy(to, &x, sizeof x); }

/* The vector from `i` on, in a row of n that has no padding. */
MODEL_INLINE model_vector model_get_part(const float *row, int i, int n) {
    model_vector x = {0};
    if (n % MODEL_LANES == 0 || i + MODEL_LANES <= n) return model_get(row + i);
    memcpy(&x, row + i, (size_t)(n % MODEL_LANES) * sizeof(float));
    return x;
}

MODEL_INLINE void model_put_part(float *row, int i, int n, model_vector x) {
    if (n % MODEL_LANES == 0 || i + MODEL_LANES <= n) model_put(row + i, x);
    else memcpy(row + i, &x, (size_t)(n % MODEL_LANES) * sizeof(float));
}

MODEL_INLINE model_vector model_all(float x) {
    const model_vector zero = {0};
    return x - zero;
}

MODEL_INLINE model_word model_bits(model_vector x) {
    model_word bits;
    memcpy(&bits, &x, sizeof x);
    return bits;
}

MODEL_INLINE model_vector model_floats(model_word bits) {
    model_vector x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

MODEL_INLINE model_vector model_where(model_mask test, model_vector a, model_vector b) {
#if MODEL_LANES > 1
    return (model_vector)((test & (model_mask)a) | (~test & (model_mask)b));
#else
    return test ? a : b;
#endif
}

/* The first `count` lanes of x, and `rest` in the others. */
MODEL_INLINE model_vector model_first(model_vector x, int32_t count, float rest) {
    static const float lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return model_where(model_get(lanes) < (float)count, x, model_all(rest));
}

MODEL_INLINE float model_total(model_vector x) {
    float lanes[MODEL_LANES];
    model_put(lanes, x);
    for (int half = MODEL_LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) lanes[i] += lanes[half + i];
    return lanes[0];
}

/* The operations, each to within a few units in the last place. NaN stays NaN. */

MODEL_INLINE model_vector model_stop_gradient(model_vector x) { return x; }

MODEL_INLINE model_vector model_if_positive(model_vector test, model_vector a, model_vector b) {
    return model_where(test > 0.0f, a, b);
}

MODEL_INLINE model_vector model_maximum(model_vector a, model_vector b) {
    return model_where((a < b) | (b != b), b, a);
}

MODEL_INLINE model_vector model_minimum(model_vector a, model_vector b) {
    return model_where((a > b) | (b != b), b, a);
}

MODEL_INLINE model_vector model_abs(model_vector x) {
    return model_floats(model_bits(x) & 0x7FFFFFFFu);
}

MODEL_INLINE model_vector model_relu(model_vector x) {
    return model_where(x < 0.0f, model_all(0.0f), x);
}

/* By Newton's method, from a guess at 1 / sqrt(x) that halves the exponent. */
MODEL_INLINE model_vector model_sqrt(model_vector x) {
    model_vector inverse = model_floats(0x5F375A86u - (model_bits(x) >> 1));
    inverse = inverse * (1.5f - (0.5f * x * inverse) * inverse);
    inverse = inverse * (1.5f - (0.5f * x * inverse) * inverse);
    model_vector root = x * inverse;
    root = root + (x - root * root) * (0.5f * inverse);
    return model_where(x < 0.0f, model_all(NAN), model_where(x > 3.4e38f, x, root));
}

/* Range reduction: gives a small excess and sets a power of two, such that
   2^(scale * x) = power * (1 + excess).
   Adding 1.5 * 2^23 leaves the nearest whole number in the low bits. */
MODEL_INLINE model_vector model_exp2_parts(model_vector x, float scale, model_vector *power) {
    const model_word rounded = model_bits(x * scale + 12583039.0f);
    const model_vector whole = MODEL_CAST((model_mask)(rounded - 0x4B40007Fu), model_vector);
    const model_vector f = x * scale - whole, square = f * f;
    const model_vector high = (0.055503803f + 0.0096663787f * f) + 0.0013381699f * square;
    *power = model_floats(rounded << 23);
    return f * ((0.69314718f + 0.24022349f * f) + high * square);
}

MODEL_INLINE model_vector model_exp(model_vector x) {
    model_vector power;
    const model_vector excess = model_exp2_parts(x, 1.44269504f, &power);
    const model_vector limit = model_where(x > 0.0f, model_all(INFINITY), model_all(0.0f));
    return model_where(model_abs(x) > 88.0f, limit, power * excess + power);
}

MODEL_INLINE model_vector model_sigmoid(model_vector x) {
    model_vector power;
    const model_vector excess = model_exp2_parts(x, -1.44269504f, &power);
    const model_vector limit = model_where(x > 0.0f, model_all(1.0f), model_all(0.0f));
    return model_where(model_abs(x) > 87.0f, limit, 1.0f / (power * excess + (power + 1.0f)));
}

MODEL_INLINE model_vector model_tanh(model_vector x) {
    model_vector power;
    const model_vector excess = model_exp2_parts(x, 2.88539008f, &power);
    const model_vector above = power * excess + (power - 1.0f);
    const model_vector below = power * excess + (power + 1.0f);
    const model_vector limit = model_floats((model_bits(x) & 0x80000000u) | 0x3F800000u);
    return model_where(model_abs(x) > 10.0f, limit, above / below);
}

/* log(1 + x) for x between -0.5 and 1, as 2 atanh(x / (2 + x)). */
MODEL_INLINE model_vector model_log1p(model_vector x) {
    const model_vector s = x / (2.0f + x), q = s * s;
    return s * (2.0f + q * (0.66666322f + q * (0.40024595f + q * (0.27965158f + q * 0.28157778f))));
}

MODEL_INLINE model_vector model_log(model_vector x) {
    const model_word shift = (model_bits(x) - 0x3F3504F3u) & 0xFF800000u; /* around sqrt(1/2) */
    const model_vector exponent = MODEL_CAST((model_mask)shift, model_vector) * 1.1920929e-7f;
    const model_vector rest = model_log1p(model_floats(model_bits(x) - shift) - 1.0f);
    const model_vector edge = model_where(x < 0.0f, model_all(NAN), model_all(-INFINITY));
    const model_vector result = model_where(x <= 0.0f, edge, exponent * 0.69314718f + rest);
    return model_where(x < INFINITY, result, x);
}

MODEL_INLINE model_vector model_softplus(model_vector x) {
    return model_relu(x) + model_log1p(model_exp(-model_abs(x)));
}

/* sin(x + shift * pi), by taking off the nearest multiple of pi in three parts. */
MODEL_INLINE model_vector model_shifted_sin(model_vector x, float shift) {
    const model_vector halves = model_maximum(x * 0.31830989f + shift, model_all(-4194304.0f));
    const model_word whole = model_bits(halves + 12582912.0f) - 0x4B400000u;
    const model_vector n = MODEL_CAST((model_mask)whole, model_vector) - shift;
    x = ((x - n * 3.140625f) - n * 9.6750259e-4f) - n * 1.5099580e-7f;
    x = model_minimum(model_maximum(x, model_all(-1.6f)), model_all(1.6f));
    const model_vector q = x * x;
    const model_vector high = -0.00019840815f + q * (2.7522856e-6f - q * 2.3846567e-8f);
    const model_vector sine = x * (1.0f + q * (-0.16666667f + q * (0.008333331f + q * high)));
    return model_floats(model_bits(sine) ^ (whole << 31));
}

MODEL_INLINE model_vector model_sin(model_vector x) { return model_shifted_sin(x, 0.0f); }

MODEL_INLINE model_vector model_cos(model_vector x) { return model_shifted_sin(x, 0.5f); }

/* A series within 1 of zero, and beyond that one of log(1 - erf). */
MODEL_INLINE model_vector model_erf(model_vector x) {
    const model_vector q = x * x, b = model_minimum(model_abs(x), model_all(4.0f)) - 1.0f;
    model_vector inner = 0.0051890872f + q * (-8.0168643e-4f + q * 7.875875e-5f);
    inner = 0.11283594f + q * (-0.026854211f + q * inner);
    inner = x * (1.1283791f + q * (-0.37612626f + q * inner));
    model_vector outer = 3.2023957e-4f + b * (-3.296083e-5f + b * 1.6371514e-6f);
    outer = -0.04157574f + b * (0.010077808f + b * (-0.0020543009f + b * outer));
    outer = 1.0f - model_exp(-1.8496056f + b * (-2.6389678f + b * (-0.8431047f + b * outer)));
    return model_where(b < 0.0f, inner, model_where(x < 0.0f, -outer, outer));
}

/* Turn a row of logits into probabilities, or into their logarithms. */
MODEL_INLINE void model_softmax(float *row, int32_t n, int logarithms) {
    float largest = row[0];
    for (int32_t i = 1; i < n; i++) largest = row[i] > largest ? row[i] : largest;
    model_vector sum = model_all(0.0f);
    for (int32_t i = 0; i < n; i += MODEL_LANES) {
        const model_vector shifted = model_get(row + i) - largest, weight = model_exp(shifted);
        sum += model_first(weight, n - i, 0.0f);
        model_put(row + i, logarithms ? shifted : weight);
    }
    const model_vector total = model_all(model_total(sum));
    for (int32_t i = 0; i < n; i += MODEL_LANES) {
        const model_vector x = model_get(row + i);
        model_put(row + i, logarithms ? x - model_log(total) : x * (1.0f / total));
    }
}
