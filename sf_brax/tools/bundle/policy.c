/* A policy from sf_brax, in C99. It includes nothing, calls no library and allocates nothing.
 *
 * Call policy_act once in each control period. policy.json says what `obs` and `actions` hold.
 * `state` is a recurrent policy's memory, zeros at the start. If its size is 0, pass a null pointer.
 * A NaN among the observations comes out among the actions.
 */
#define POLICY_OBS_SIZE $obs_size
#define POLICY_ACTION_SIZE $action_size
#define POLICY_STATE_SIZE $state_size

void policy_act(const float *obs, float *state, float *actions);

$arrays

static inline float within(float x, float bound) {
    return x > bound ? bound : x < -bound ? -bound : x;
}

/* e^x = 2^k e^r, with r small enough for a short series. */
static inline float exp_of(float x) {
    float r, y, base;
    int k, n;
    if (x != x) return x;
    x = within(x, 80.0f);
    k = (int)(x * 1.44269504f + (x < 0 ? -0.5f : 0.5f));
    r = x - (float)k * 0.693359375f + (float)k * 2.12194440e-4f;
    for (y = 1.0f, n = 7; n > 0; n--) y = 1.0f + y * r / (float)n;
    for (base = k < 0 ? 0.5f : 2.0f, n = k < 0 ? -k : k; n > 0; n /= 2) {
        if (n % 2) y *= base;
        if (n > 1) base *= base;
    }
    return y;
}

static inline float sigmoid_of(float x) { return 1.0f / (1.0f + exp_of(-x)); }
static inline float tanh_of(float x) { return 2.0f * sigmoid_of(2.0f * x) - 1.0f; }
static inline float elu_of(float x) { return x > 0 ? x : exp_of(x) - 1.0f; }
static inline float relu_of(float x) { return x < 0 ? 0.0f : x; }
static inline float swish_of(float x) { return x * sigmoid_of(x); }

static inline void dense(float *y, const float *x, const float *w, const float *b, int m, int n) {
    for (int i = 0; i < m; i++) {
        float sum = b[i];
        for (int j = 0; j < n; j++) sum += w[i * n + j] * x[j];
        y[i] = sum;
    }
}

static inline void layer_norm(float *x, const float *gain, const float *bias, int n) {
    float mean = 0.0f, variance = 1e-5f, root = 1.0f;
    int i;
    for (i = 0; i < n; i++) mean += x[i] / (float)n;
    for (i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (float)n;
    for (i = 0; i < 40; i++) root = 0.5f * (root + variance / root);
    for (i = 0; i < n; i++) x[i] = (x[i] - mean) / root * gain[i] + bias[i];
}

/* `own` has the gates' terms from the state, and `x` those from the input. The output is in `own`. */
static inline void gru(float *own, const float *x, float *h, int n) {
    for (int i = 0; i < n; i++) {
        float reset = sigmoid_of(x[i] + own[i]), keep = sigmoid_of(x[n + i] + own[n + i]);
        own[i] = h[i] = keep * h[i] + (1.0f - keep) * tanh_of(x[2 * n + i] + reset * own[2 * n + i]);
    }
}

static inline void lstm(float *own, const float *x, float *h, int n) {
    for (int i = 0; i < n; i++) {
        float added = sigmoid_of(x[i] + own[i]) * tanh_of(x[2 * n + i] + own[2 * n + i]);
        h[n + i] = sigmoid_of(x[n + i] + own[n + i]) * h[n + i] + added;
        own[i] = h[i] = sigmoid_of(x[3 * n + i] + own[3 * n + i]) * tanh_of(h[n + i]);
    }
}

void policy_act(const float *obs, float *state, float *actions) {
    float a[$width], b[$width];
    int i;
    (void)state;
    for (i = 0; i < POLICY_OBS_SIZE; i++)
        a[i] = within((within(obs[i], $obs_bound) - $shift[i]) * $gain[i], $input_bound);
    $layers
    for (i = 0; i < POLICY_ACTION_SIZE; i++)
        actions[i] = $action_gain[i] * within($mean, $action_bound);
}
