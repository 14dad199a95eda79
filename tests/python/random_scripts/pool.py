"""What scripts are made of, as text.

`p` is a parameter, `G` stands for its gradient and `N` for a number that seeds noise. A statement
is drawn only for parameters whose shape, layout and type it suits.
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# Expressions that the servers can answer without sending the gradient.
NORMS = lines("""
    G.norm()
    G.data.norm(2)
    G.detach().norm().item()
    torch.norm(G, "fro")
    torch.linalg.vector_norm(G)
    torch._foreach_norm([G])
""")

# Expressions that read every element, and keep nothing of the gradient.
COPIES = lines("""
    G
    G.clone()
    G.data
    G.detach()
    G.cpu().numpy()
    G.data.numpy().copy()
    np.asarray(G)
    np.array(G.detach())
    np.from_dlpack(G)
    torch.from_dlpack(G)
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(G[...]))
    G.tolist()
    through_pointer(G)
    through_storage(G)
    pickle.loads(pickle.dumps(G))
    saved_and_loaded({"grad": G})
    copy.deepcopy(G)
    copy.copy(G)
    torch.tensor(G)
    torch.as_tensor(G, dtype=torch.float64)
    torch.asarray(G, copy=True)
    torch.Tensor(G)
    p.new_tensor(G)
    nn.Parameter(G)
    G.as_subclass(torch.Tensor)
    G.to(torch.float64)
    G.type(torch.DoubleTensor)
    G.to_sparse()
    torch.empty_like(p).copy_(G)
    torch.cat([G.flatten(), torch.ones(2)])
    torch.stack(tensors=(G, p.detach()))
    torch.add(p.detach(), other=G, alpha=2)
    torch.mul(input=G, other=3)
    torch.ops.aten.mul.Tensor(G, G)
    torch._foreach_mul([G], 2)
    torch._foreach_add([p.detach()], [G])
    nn.utils.parameters_to_vector([G.contiguous()])
    assigned(torch.zeros_like(p), ..., G)
    torch.autograd.grad(x := torch.ones_like(p, requires_grad=True), x, G)
    torch.vmap(torch.sin)(G)
""")

READS = lines("""
    G.flatten()[0].item()
    float(G.flatten()[-1])
    G.item()
    float(G)
    bool(G.any())
    G[0]
    G[..., 1:]
    G[p > 0]
    G.T
    G.view(-1)[::2]
    G.reshape(1, -1).expand(2, -1)
    G.unbind()
    list(G)
    G.sum(), G.mean()
    G.pow(2).sum().sqrt()
    G.abs().max()
    G.norm(1), G.norm(float("inf"))
    G.norm(dim=0)
    G.norm(keepdim=True)
    G.norm(dtype=torch.float64)
    G[:1].norm()
    G.detach().float().norm()
    G.flatten().norm()
    (G * 2).norm()
    G.half().norm()
    torch.linalg.norm(G)
    G.norm().isfinite() and torch.linalg.norm(G, 2)
    torch.linalg.matrix_norm(G, 1)
    torch._foreach_norm([G], 1)
    nn.utils.get_total_norm([G], 3)
    G.isfinite().all(), G.isnan().any()
    G.count_nonzero()
    G.sign()
    G > 0.01
    G.flatten().sort().values
    G @ G.T
    2 - G, -G, abs(G), G / 3
    p.detach().where(G > 0, G)
    p.detach().flatten()[G.flatten().argmax()]
    torch.zeros(p.numel()).index_put((torch.arange(p.numel()),), values=G.flatten())
    torch.equal(G, G.clone()), torch.allclose(G, torch.zeros_like(p))
    np.linalg.norm(G), np.abs(G.numpy()).sum()
    printed(str(G))
    printed(f"{G!r}")
    printed(f"{G.flatten()[0]:.8e}")
    G.shape, G.dtype, G.stride(), G.requires_grad, G.is_sparse, isinstance(G, torch.Tensor)
""")

# Expressions that a script keeps, to read later. The first ones have not read anything yet.
LAZY_REFERENCES = ["G", "G.data", "G.detach()", "G.flatten()", "G.float()"]
REFERENCES = ["G.numpy()", "np.from_dlpack(G)", "G[:1]", "G.T"]

SCALINGS = lines("""
    G.mul_(0.5)
    G.mul_(3)
    G.mul_(1)
    G.mul_(0)
    G.mul_(-0.7)
    G.div_(3)
    G.div_(-2)
    G.data.mul_(0.3)
    G.detach().mul_(torch.tensor(1.5))
    G *= 0.25
    G /= 1.5
    G.data *= 2
    G.zero_()
    G.data.zero_()
    torch._foreach_mul_([G], 0.6)
    torch._foreach_zero_([G])
""")

EDITS = lines("""
    G.clamp_(-0.02, 0.02)
    G.data.clamp_(min=0)
    G.neg_()
    G.sign_()
    G.tanh_()
    G.fill_(0.05)
    G.mul_(p > 0)
    G.mul_(noise(p, N))
    G.mul_(torch.tensor([0.5]))
    G.masked_fill_(noise(p, N) > 0, 0)
    G[G.abs() < 0.02] = 0
    G[0] = 0
    G.add_(noise(p, N), alpha=0.1)
    G.add_(p.detach(), alpha=0.1)
    G.add_(0)
    G.add_(1).sub_(1)
    G += 0.01
    G.normal_(0, 0.1, generator=torch.Generator().manual_seed(N))
    G.sub_(G.mean())
    G.div_(G.norm() + 0.01)
    G.div_(4, rounding_mode="floor")
    G.nan_to_num_(0, 1, -1)
    G.copy_(G.flip(0))
    G.view(-1)[::2].mul_(2)
    G.view(-1).mul_(0.5)
    G.flatten().mul_(0.5)
    G.float().mul_(0.5)
    G.double().mul_(0.5)
    G.T[0].zero_()
    G.data[-1].add_(0.1)
    G.unbind()[0].fill_(0.1)
    G.numpy()[:1] = 0.1
    np.clip(G.numpy(), -0.05, 0.05, out=G.numpy())
    np.asarray(G)[...] *= -1
    torch.from_dlpack(G).mul_(0.5)
    through_storage(G).mul_(0.5)
    ctypes.memset(G.data_ptr(), 0, G.element_size())
    torch.mul(G, 0.5, out=G)
    torch.add(p.detach(), 0.1, out=G)
    torch._foreach_add_([G], [noise(p, N)], alpha=0.1)
    torch._foreach_clamp_max_([G], 0.01)
    nn.init.constant_(G, 0.02)
""")

REPLACEMENTS = lines("""
    p.grad = p.grad * 0.5
    p.grad = p.grad.clone()
    p.grad = p.grad
    p.grad = p.grad.detach()
    p.grad = p.grad.clamp(-0.03, 0.03)
    p.grad = noise(p, N) / 10
    p.grad = torch.zeros_like(p)
    p.grad.data = p.grad.data.sign() / 10
    p.grad.data = noise(p, N) / 10
""")

# Every rank makes these calls together.
COLLECTIVE_EDITS = lines("""
    dist.all_reduce(G); G /= ranks
    dist.all_reduce(G.data)
    dist.broadcast(G, ranks - 1)
""")

# Statements on all the gradients.
NORM_CLIPS = lines("""
    see(nn.utils.clip_grad_norm_(live(), 0.1))
    see(nn.utils.clip_grad_norm_(live(), 0.3, foreach=True))
    see(nn.utils.clip_grad_norm_(live(), 0.2, foreach=False))
    see(nn.utils.clip_grad_norm_(live(), 1e9))
    see(nn.utils.clip_grad_norm_(model.head.parameters(), 0.05))
""")
CLIPS = lines("""
    see(nn.utils.clip_grad_norm_(live(), 0.05, "inf"))
    see(nn.utils.clip_grad_norm_(live(), 1.0, 1))
    see(nn.utils.clip_grad_norm_(live(), 0.1, 3, foreach=True))
    nn.utils.clip_grad_value_(live(), 0.03)
    nn.utils.clip_grad_value_(live(), 0.01, foreach=True)
""")

# Edits that differ between ranks. R is a rank.
DISAGREEMENTS = lines("""
    if rank == R: G.add_(1)
    if rank == R: G.data[0, 0] = 5
    if rank == R: G.mul_(2)
    if rank == R: G.zero_()
    if rank == R: p.grad = None
    G.mul_(1 + rank)
    G.add_(noise(p, rank))
    G.fill_(rank)
""")

# Writes to a parameter that autograd does not notice, so they may come before backward() too.
UNNOTICED_WRITES = lines("""
    p.data.add_(noise(p, N), alpha=0.1)
    p.data.copy_(noise(p, N) / 3)
    p.data.mul_(0.9)
    p.data.clamp_(-0.2, 0.2)
    p.data.clamp_(-1e9, 1e9)
    p.data.copy_(p.data.clone())
    p.data.neg_(); p.data.neg_()
    p.data.add_(1); p.data.sub_(1)
    p.data[0] = N / 1000
    p.data.view(-1)[N % p.numel()] = 0.25
    p.data.view(-1)[[0, -1]] = p.data.view(-1)[[-1, 0]]
    p.data.copy_(p.data.flip(0))
    p.data.T[-1].zero_()
    p.data = p.data + noise(p, N) / 10
    p.data = p.data.clone()
    p.detach().numpy()[-1] = N / 1000
    np.negative(p.detach().numpy(), out=p.detach().numpy())
    through_storage(p).mul_(1.1)
    ctypes.memset(p.data_ptr(), 0, p.element_size())
""")
WRITES = lines("""
    with torch.no_grad(): p.add_(noise(p, N), alpha=0.1)
    with torch.no_grad(): p.mul_(1)
    with torch.no_grad(): p.clamp_(-0.25, 0.25)
    with torch.no_grad(): p[-1] = N / 1000
    with torch.no_grad(): torch.mul(p, 0.8, out=p)
    with torch.no_grad(): torch._foreach_add_([p], 0.01)
    p.detach().mul_(noise(p, N) > -1)
    nn.init.uniform_(p, -0.3, 0.3, torch.Generator().manual_seed(N))
""")
MODEL_WRITES = lines("""
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    model.load_state_dict(initial)
    model.head.load_state_dict({"bias": torch.ones(3)}, strict=False)
    nn.utils.vector_to_parameters(torch.linspace(-0.3, 0.3, 21).to(dtype), model.head.parameters())
""")

MODELS = lines("""
    MLP()
    MLP().bfloat16()
    OddShapes()
    Checkpointed(reentrant=False)
    Checkpointed(reentrant=True)
    Convolutional(channels_last=False)
    Convolutional(channels_last=True)
    Embedded(padding_idx=0)
    Embedded(sparse=True)
    Embedded(max_norm=1.5)
    Tied(distinct=False)
    Tied(distinct=True)
    Attention()
    Branches()
    Branches()
""")

# `P` stands for the parameters. Where an optimizer divides by a gradient's size, a large eps keeps
# the step a smooth function of a gradient near zero.
SERVER_OPTIMIZERS = lines("""
    optim.SGD(P, lr=0.1)
    optim.SGD(P, lr=0.05, momentum=0.9, weight_decay=0.01)
    optim.SGD(P, lr=0.05, momentum=0.8, nesterov=True)
    optim.SGD(P, lr=0.02, momentum=0.5, dampening=0.3, maximize=True)
    optim.Adam(P, lr=0.02, eps=1e-3)
    optim.Adam(P, lr=0.02, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1, amsgrad=True)
    optim.AdamW(P, lr=0.02, eps=1e-4, weight_decay=0.3)
    optim.AdamW(P, lr=torch.tensor(0.02), eps=1e-3, foreach=False)
    optim.AdamW(P, lr=0.02, eps=1e-3, fused=True)
    optim.Adagrad(P, lr=0.05, eps=1e-3)
    optim.Adagrad(P, lr=0.05, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5)
    optim.RMSprop(P, lr=0.005, eps=1e-3)
    optim.RMSprop(P, lr=0.005, alpha=0.9, eps=1e-3, momentum=0.5, centered=True, weight_decay=0.1)
    Lion(P, lr=0.01, weight_decay=0.1)
""")
LOCAL_OPTIMIZERS = lines("""
    optim.ASGD(P, lr=0.05, t0=1)
    optim.Adadelta(P, eps=1e-3)
    optim.Adafactor(P, lr=0.02)
    optim.Adamax(P, lr=0.02, eps=1e-3)
    optim.NAdam(P, lr=0.02, eps=1e-3)
    optim.RAdam(P, lr=0.02, eps=1e-3, foreach=True)
    optim.Rprop(P)
    optim.Muon(P, lr=0.02)
    NormalizedSGD(P, lr=0.05)
    ClippedAdam(P, lr=0.02, eps=1e-3)
""")
SPARSE_OPTIMIZERS = lines("""
    optim.SGD(P, lr=0.1)
    optim.Adagrad(P, lr=0.05, eps=1e-3)
    optim.SparseAdam(P, lr=0.02, eps=1e-3)
""")
LBFGS = lines("""
    optim.LBFGS(P, lr=0.3, max_iter=2, history_size=3)
    optim.LBFGS(P, max_iter=2, line_search_fn="strong_wolfe")
""")

# `O` stands for an optimizer. Each scheduler is stepped with no argument.
SCHEDULERS = lines("""
    StepLR(O, 2, 0.5)
    ExponentialLR(O, 0.8)
    CosineAnnealingLR(O, 4, eta_min=1e-4)
    LambdaLR(O, lambda step: step / 2)
    LinearLR(O, 0.2, total_iters=3)
    OneCycleLR(O, 0.03, total_steps=20, cycle_momentum=bool({"momentum", "betas"} & {*O.defaults}))
""")

STATE_READS = lines("""
    O.state_dict()
    saved_and_loaded(O.state_dict())
    [dict(O.state.get(p, {})) for p in owned(O)]
    len(O.state), [p in O.state for p in owned(O)]
""")
STATE_EDITS = lines("""
    O.load_state_dict(O.state_dict())
    O.load_state_dict(saved_and_loaded(O.state_dict()))
    for array in state_arrays(O): array.mul_(0.5)
    for array in state_arrays(O): array.data.zero_()
    for group in O.param_groups: group["lr"] = group["lr"] * 0.5
    O.param_groups[0]["weight_decay"] = 0.05
    O.state.pop(owned(O)[0], None)
    O.state.clear()
""")

# Hooks see this rank's own gradient, before it is averaged.
GRADIENT_HOOKS = lines("""
    p.register_hook(lambda grad: see(grad))
    p.register_hook(lambda grad: grad * (rank + 0.5))
    p.register_hook(lambda grad: grad.clamp(-0.05, 0.05))
""")
ACCUMULATION_HOOKS = lines("""
    p.register_post_accumulate_grad_hook(lambda p: see(p.grad))
    p.register_post_accumulate_grad_hook(lambda p: see(p.grad.norm()))
    p.register_post_accumulate_grad_hook(lambda p: see(p.grad.clamp_(-0.05, 0.05)))
""")
