"""The cells with a matrix state as their users would write them: in chunks, or as a JAX scan.

Each reads the weights of `greycells.Recurrent`. Here a state is (keys, values).
"""

# ruff: noqa: N806  # matrices are capitals, as in the papers

import torch


def projections(name, w, x, heads, xp, nn):
    """What the recurrence reads, each (batch, time, heads or 1, width), in PyTorch or JAX."""

    def linear(key, parts=heads):
        y = x @ w[f"{key}.weight"].T
        y = y + w[f"{key}.bias"] if f"{key}.bias" in w else y
        return y.reshape(*x.shape[:2], parts, -1)

    def vector(key):
        return w[key].reshape(heads, -1)

    def unit(a):
        return a * ((a * a).sum(-1)[..., None] + 1e-6) ** -0.5

    if name == "mamba2":
        step, v = nn.softplus(linear("step")), linear("value")
        log_decay = -step * xp.exp(vector("A_log"))
        return linear("C", 1), linear("B", 1), step * v, log_decay, vector("D") * v
    k, v = linear("key"), linear("value")
    if name == "gated_deltanet":
        log_decay = -nn.softplus(linear("step")) * xp.exp(vector("A_log"))
        return unit(linear("query")), unit(k), v, log_decay, nn.sigmoid(linear("write"))
    if name == "mlstm":
        log_forget = -nn.softplus(-linear("forget"))
        return linear("query"), k * k.shape[-1] ** -0.5, v, log_forget, linear("input")
    rate, removed = nn.sigmoid(linear("rate")), unit(k * vector("removal"))
    k = k * (1 + (rate - 1) * vector("replacement"))
    log_decay = -0.60653066 * nn.sigmoid(linear("decay"))
    return linear("receptance"), k, v, log_decay, -removed, rate * removed


def chunked(name, w, x, heads, size):
    """Within a chunk of `size` steps all is matrix products, and only the chunks are a loop."""
    inputs = projections(name, w, x, heads, torch, torch.nn.functional)
    inputs = [a.transpose(1, 2).unflatten(2, (-1, size)).contiguous() for a in inputs]
    form = {"mamba2": _mamba2, "gated_deltanet": _deltanet, "mlstm": _mlstm, "rwkv7": _rwkv7}[name]
    return form(*inputs).flatten(2, 3).transpose(1, 2).flatten(2)


def _decays(log_decay):
    """From a chunk's start to each step, between each two steps, and on to its end."""
    G = log_decay.cumsum(-2)
    future = torch.full((G.shape[-2],) * 2, -torch.inf).triu(1)
    return G.exp(), (G - G.mT + future).exp(), (G[..., -1:, :] - G).exp()


def _by_chunk(*tensors):
    return zip(*(tensor.unbind(2) for tensor in tensors), strict=True)


def _linear_attention(q, k, v, log_decay):
    from_start, between, to_end = _decays(log_decay)
    added = k.mT @ (to_end * v)
    states = [torch.zeros_like(added[:, :, 0])]
    for decay, new in _by_chunk(from_start[:, :, :-1, -1:], added[:, :, :-1]):
        states.append(torch.addcmul(new, decay, states[-1]))
    return (q @ k.mT * between) @ v + from_start * (q @ torch.stack(states, 2))


def _mamba2(q, k, v, log_decay, skip):
    return _linear_attention(q, k, v, log_decay) + skip


def _mlstm(q, k, v, log_forget, log_input):
    forgotten = log_forget.flatten(2).cumsum(2)
    m = forgotten + (log_input.flatten(2) - forgotten).cummax(2).values.clamp(min=0)
    rise, m = m.diff(dim=2, prepend=torch.zeros_like(m[..., :1])), m.view_as(log_input)
    v = (log_input - m).exp() * torch.nn.functional.pad(v, (0, 1), value=1.0)
    y, n = _linear_attention(q, k, v, log_forget - rise.view_as(m)).split([q.shape[-1], 1], -1)
    return y / (torch.maximum(n.abs(), (-m).exp()) + 1e-6)


def _solved(lower, *right):
    """(I + what lies below the diagonal)^-1 times each."""
    both = torch.cat(right, -1)
    return torch.linalg.solve_triangular(lower, both, upper=False, unitriangular=True).chunk(2, -1)


def _deltanet(q, k, v, log_decay, beta):
    from_start, between, to_end = _decays(log_decay)
    U, W = _solved(beta * k @ k.mT * between, beta * v, beta * from_start * k)
    S, states, written = q.new_zeros(*q.shape[:2], k.shape[-1], v.shape[-1]), [], []
    for u, w, key, decay in _by_chunk(U, W, to_end * k, from_start[..., -1:, :]):
        states.append(S)
        written.append(u - w @ S)
        S = decay * S + key.mT @ written[-1]
    within = (q @ k.mT * between) @ torch.stack(written, 2)
    return within + from_start * (q @ torch.stack(states, 2))


def _rwkv7(r, k, v, log_decay, a, b):
    G = log_decay.cumsum(-2)
    grown, shrunk = (-G).exp(), G.exp()
    r, a, k, b = r * shrunk, a * (G - log_decay).exp(), k * grown, b * grown
    U, W = _solved(-(a @ b.mT), (a @ k.mT).tril(-1) @ v, a)
    S, states, removed = r.new_zeros(*r.shape[:2], k.shape[-1], v.shape[-1]), [], []
    for u, w, key, added, decay in _by_chunk(U, W, b, k.mT @ v, shrunk[..., -1:, :].mT):
        states.append(S)
        removed.append(u + w @ S)
        S = decay * (S + key.mT @ removed[-1] + added)
    within = (r @ b.mT).tril() @ torch.stack(removed, 2) + (r @ k.mT).tril() @ v
    return within + r @ torch.stack(states, 2)


def scanned(name, w, x, heads, recompute):
    """With `recompute`, the backward pass keeps only the state of each step."""
    import jax
    import jax.numpy as jnp

    def read(S, q):
        return (q[..., None] * S).sum(-2)

    def outer(k, v):
        return k[..., :, None] * v[..., None, :]

    def mamba2(S, q, k, v, log_decay, skip):
        S = jnp.exp(log_decay)[..., None] * S + outer(k, v)
        return S, read(S, q) + skip

    def gated_deltanet(S, q, k, v, log_decay, beta):
        S = jnp.exp(log_decay)[..., None] * S
        S = S + outer(k, beta * (v - read(S, k)))
        return S, read(S, q)

    def mlstm(state, q, k, v, log_forget, log_input):
        C, n, before = state
        m = jnp.maximum(log_forget + before, log_input)
        forget, k = jnp.exp(log_forget + before - m), jnp.exp(log_input - m) * k
        C, n = forget[..., None] * C + outer(k, v), forget * n + k
        floor = jnp.maximum(jnp.abs((n * q).sum(-1, keepdims=True)), jnp.exp(-m))
        return (C, n, m), read(C, q) / (floor + 1e-6)

    def rwkv7(S, r, k, v, log_decay, a, b):
        S = jnp.exp(log_decay)[..., None] * S + outer(b, read(S, a)) + outer(k, v)
        return S, read(S, r)

    inputs = [a.swapaxes(0, 1) for a in projections(name, w, x, heads, jnp, jax.nn)]
    start = jnp.zeros((len(x), heads, inputs[1].shape[-1], inputs[2].shape[-1]))
    if name == "mlstm":
        start = start, start[..., 0], start[..., 0, :1]
    step = {f.__name__: f for f in (mamba2, gated_deltanet, mlstm, rwkv7)}[name]
    step = jax.checkpoint(step, prevent_cse=False) if recompute else step
    outputs = jax.lax.scan(lambda state, each: step(state, *each), start, inputs)[1]
    return outputs.swapaxes(0, 1).reshape(*x.shape[:2], -1)
