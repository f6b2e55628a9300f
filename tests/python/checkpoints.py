"""Random quantised weights, with the tensors that each kind of checkpoint would hold for them.

Everything here follows the formats' own descriptions in plain PyTorch, and shares nothing with heddle. The scales are
powers of two, so that products by small integers are exact.
"""

import torch

import heddle

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def codes(*shape, bits=4):
    return torch.randint(1 << bits, shape)


def scales(*shape, dtype=torch.float16):
    return torch.exp2(torch.randint(-2, 1, shape).float()).to(dtype)


def spread(per_group, size, k):
    return per_group.float().repeat_interleave(size, -1)[..., :k]


def in_words(numbers, bits=4, order=None, dtype=torch.int32):
    """Packs along the last axis, with the first number in the lowest bits."""
    count = 8 * dtype.itemsize // bits
    fields = torch.nn.functional.pad(numbers, (0, -numbers.shape[-1] % count)).unflatten(-1, (-1, count))
    return (fields[..., order or slice(None)] << bits * torch.arange(count)).sum(-1).to(dtype)


def int4(*shape, group=128, zeros=True, dtype=torch.float16):
    *rest, k = shape
    q, s = codes(*shape), scales(*rest, -(-k // group), dtype=dtype)
    z = codes(*s.shape) if zeros else torch.full(s.shape, 8)
    tensors = q.byte(), s, z.byte() if zeros else None
    return "from_int4", tensors, {"group_size": group}, (q - spread(z, group, k)) * spread(s, group, k)


def int8(*shape, group=None):
    *rest, k = shape
    q, s = codes(*shape, bits=8) - 128, scales(*rest, -(-k // (group or k)), dtype=torch.float32)
    return "from_int8", (q.to(torch.int8), s), {"group_size": group}, q * spread(s, group or k, k)


def fp8_blocks(*shape, dtype=torch.float8_e4m3fn):
    *stack, n, k = shape
    q = (codes(*shape) - 8).to(dtype)
    s = scales(*stack, -(-n // 128), -(-k // 128), dtype=torch.float32)
    return "from_fp8", (q, s), {}, q.float() * spread(spread(s, 128, k).mT, 128, n).mT


def gptq(*shape, group=32, version=1, act_order=False, symmetric=False, bits=4, order=None):
    *stack, n, k = shape
    q, s = codes(*shape, bits=bits), scales(*stack, n, -(-k // group))
    z = torch.full(s.shape, 1 << (bits - 1)) if symmetric else codes(*s.shape, bits=bits)
    g_idx = (
        torch.rand(*stack, k, generator=order).argsort() if act_order else torch.arange(k).expand(*stack, k)
    ) // group
    stored_zeros = (z - int(version == 1)) % (1 << bits)
    tensors = in_words(q, bits).mT.contiguous(), in_words(stored_zeros.mT, bits), s.mT.contiguous(), g_idx.int()
    of_column = g_idx.unsqueeze(-2).expand(shape)
    return "from_gptq", tensors, {"version": version}, (q - z.gather(-1, of_column)) * s.float().gather(-1, of_column)


def awq(*shape, group=64):
    *rest, k = shape
    q, s = codes(*shape), scales(*rest, -(-k // group))
    z = codes(*s.shape)
    tensors = in_words(q.mT, order=AWQ_ORDER), in_words(z.mT, order=AWQ_ORDER), s.mT.contiguous()
    return "from_awq", tensors, {}, (q - spread(z, group, k)) * spread(s, group, k)


def compressed(n, k, group=32, bits=4):
    q, s = codes(n, k, bits=bits), scales(n, -(-k // group), dtype=torch.bfloat16)
    z = codes(*s.shape, bits=bits)
    tensors = in_words(q, bits), s, torch.tensor([n, k]), in_words(z.mT, bits).mT.contiguous()
    return "from_compressed_tensors", tensors, {}, (q - spread(z, group, k)) * spread(s, group, k)


def mxfp4(*shape):
    *rest, k = shape
    q, exponents = codes(*shape), torch.randint(126, 129, (*rest, k // 32))
    tensors = in_words(q, dtype=torch.uint8).unflatten(-1, (-1, 16)), exponents.byte()
    return "from_mxfp4", tensors, {}, E2M1[q] * spread(torch.exp2(exponents - 127.0), 32, k)


def nvfp4(n, k):
    q, s, factor = codes(n, k), scales(n, k // 16, dtype=torch.float8_e4m3fn), torch.tensor(4.0)
    return "from_nvfp4", (in_words(q, dtype=torch.uint8), s, factor), {}, E2M1[q] * spread(s, 16, k) * factor


def sparse(*shape, dtype=torch.float16):
    """Some fours have fewer than two that are not zero."""
    *rest, k = shape
    kept = (torch.rand(*rest, -(-k // 4), 4).argsort() < 2).flatten(-2)[..., :k]
    weight = torch.randint(-2, 3, shape).float() * kept
    return "from_sparse", (weight.to(dtype),), {}, weight


def packed(checkpoint, device):
    """The PackedWeight, and the plain weight in float64."""
    reader, tensors, keywords, weight = checkpoint
    moved = [x if x is None else x.to(device) for x in tensors]
    return getattr(heddle.PackedWeight, reader)(*moved, **keywords), weight.double().to(device)
