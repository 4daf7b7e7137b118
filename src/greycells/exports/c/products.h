/* Rows times `groups` matrices of (depth, columns), whose products lie side by side in `out`. */

#if MODEL_LANES == 1

MODEL_FUNCTION void model_multiply(float *out, const float *x, unsigned backward,
                                   const model_weight *w, int groups, int depth, int columns) {
    (void)backward;
    for (int group = 0; group < groups; group++, out += columns) {
        int k = 0;
        for (int j = 0; j < columns; j++) out[j] = 0;
        for (; k + 4 <= depth; k += 4, w += 4 * columns) {
            const float a = x[k], b = x[k + 1], c = x[k + 2], d = x[k + 3];
            for (int j = 0; j < columns; j++)
                out[j] += a * w[j] + b * w[columns + j] + c * w[2 * columns + j] +
                          d * w[3 * columns + j];
        }
        for (int rest = depth % 4; rest > 0; rest--, w += columns)
            for (int j = 0; j < columns; j++) out[j] += x[depth - rest] * w[j];
    }
}

#else

#define MODEL_SUMS (MODEL_LANES == 16 ? 16 : 12) /* vectors that stay in registers */

MODEL_INLINE model_vector model_weights(const model_weight *w) {
    typedef model_weight stored __attribute__((vector_size(sizeof *w * MODEL_LANES)));
    typedef int16_t half __attribute__((vector_size(2 * MODEL_LANES)));
    stored x;
    memcpy(&x, w, sizeof x);
    if (sizeof *w == sizeof(float)) return MODEL_CAST(x, model_vector);
    return MODEL_CAST(MODEL_CAST(MODEL_CAST(x, half), model_mask), model_vector);
}

/* So many rows times so many vectors of one matrix. Every size is known once this is inlined,
   so the loops over i unroll. Few sums get several accumulators each, to hide the latency. */
MODEL_INLINE void model_tile(float *out, int out_stride, const float *x, int x_stride, int rows,
                             const model_weight *w, int depth, int columns, int vectors) {
    const int size = rows * vectors, ways = size >= 7 || depth < 4 ? 1 : size >= 3 ? 2 : 4;
    const int looped = depth / ways * ways;
    model_vector sums[16];
    MODEL_UNROLL for (int i = 0; i < 16; i++) sums[i] = model_all(-0.0f);
#define MODEL_TERM(k, i) \
    x[(i) / vectors % rows * x_stride + (k) + (i) / size] * \
        model_weights(w + ((k) + (i) / size) * columns + (i) % vectors * MODEL_LANES)
    MODEL_UNROLL for (int i = 0; i < 16; i++)
        if (i < (depth - looped) * size) sums[i] += MODEL_TERM(looped, i);
    for (int k = 0; k < looped; k += ways) {
        MODEL_UNROLL for (int i = 0; i < 16; i++)
            if (i < ways * size) sums[i] += MODEL_TERM(k, i);
    }
#undef MODEL_TERM
    MODEL_UNROLL for (int i = 0; i < 16; i++) {
        if (i >= size) continue;
        if (ways > 1) sums[i] += sums[(i + size) % 16];
        if (ways > 2) sums[i] += sums[(i + 2 * size) % 16] + sums[(i + 3 * size) % 16];
        model_put(out + i / vectors * out_stride + i % vectors * MODEL_LANES, sums[i]);
    }
}

/* Going `backward` at every other step starts on the weights that are still in the cache. */
MODEL_INLINE void model_multiply(float *out, const float *x, unsigned backward,
                                 const model_weight *w, int groups, int depth, int columns) {
    const int span = MODEL_SUMS * MODEL_LANES, whole = columns / span * span;
    const int rest = (columns - whole) / MODEL_LANES;
    for (int onward = 0; onward < groups; onward++) {
        const int group = backward ? groups - 1 - onward : onward;
        const model_weight *matrix = w + (size_t)group * (size_t)depth * (size_t)columns;
        float *row = out + group * columns;
        for (int j = 0; j < whole; j += span)
            model_tile(row + j, 0, x, 0, 1, matrix + j, depth, columns, MODEL_SUMS);
        if (rest) model_tile(row + whole, 0, x, 0, 1, matrix + whole, depth, columns, rest);
    }
}

#endif

/* The rows of many steps, which with vectors go four at a time and share each load of weights. */
MODEL_INLINE void model_multiply_rows(float *out, const float *x, int x_stride, int steps,
                                      const model_weight *w, int groups, int depth, int columns) {
    const int stride = groups * columns;
    int done = 0;
#if MODEL_LANES > 1 && MODEL_BLOCK >= 4
    const int vectors = MODEL_SUMS / 4, span = vectors * MODEL_LANES, whole = columns / span * span;
    const int rest = (columns - whole) / MODEL_LANES;
    done = steps / 4 * 4;
    for (int group = 0; group < groups; group++) {
        const model_weight *matrix = w + (size_t)group * (size_t)depth * (size_t)columns;
        float *rows = out + group * columns;
        for (int j = 0; j < whole; j += span)
            for (int t = 0; t < done; t += 4)
                model_tile(rows + t * stride + j, stride, x + t * x_stride, x_stride, 4,
                           matrix + j, depth, columns, vectors);
        for (int t = 0; rest && t < done; t += 4)
            model_tile(rows + t * stride + whole, stride, x + t * x_stride, x_stride, 4,
                       matrix + whole, depth, columns, rest);
    }
#endif
    for (int t = done; t < steps; t++)
        model_multiply(out + t * stride, x + t * x_stride, 0, w, groups, depth, columns);
}
