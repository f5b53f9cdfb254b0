"""Losses and distances, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from samples import cases, sample
from support import check, check_raises

CLASSES = torch.tensor([2, 0, 4, 2])
reductions = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@cases(
    lambda x, y, r: (F.l1_loss(x, y, reduction=r), F.mse_loss(x, y.double(), reduction=r)),
    lambda x, y, r: (F.smooth_l1_loss(x, y, reduction=r, beta=2), F.smooth_l1_loss(x, y, reduction=r, beta=0)),
    lambda x, y, r: (F.huber_loss(x, y, r, 1.5), F.soft_margin_loss(x, y.sign(), reduction=r)),
    lambda x, y, r: F.binary_cross_entropy((x / 4).clamp(0, 1), y.sigmoid(), y[0].abs(), reduction=r),
    lambda x, y, r: F.binary_cross_entropy_with_logits(x * 30, y.sigmoid(), y[0], reduction=r, pos_weight=y[1]),
    lambda x, y, r: (F.kl_div(x, y.relu(), reduction=r), F.kl_div(x, y, reduction=r, log_target=True)),
    lambda x, y, r: F.poisson_nll_loss(x.abs(), y.relu(), log_input=False, full=True, reduction=r),
    lambda x, y, r: F.hinge_embedding_loss(x, y.sign(), 2, reduction=r),
    lambda x, y, r: F.margin_ranking_loss(x, y, y.sign(), 0.5, reduction=r),
    lambda x, y, r: F.cosine_embedding_loss(x, y, y[:, 0].sign(), 0.1, reduction=r),
    lambda x, y, r: F.triplet_margin_loss(x, y, y.flip(0), 2, 3, swap=True, reduction=r),
    lambda x, y, r: F.gaussian_nll_loss(x, y, y.abs(), full=True, reduction=r),
    lambda x, y, r: F.nll_loss(x, CLASSES, y[0].abs(), ignore_index=0, reduction=r),
    lambda x, y, r: (F.cross_entropy(x, CLASSES, reduction=r), F.cross_entropy(x[0], CLASSES[0], reduction=r)),
    lambda x, y, r: F.cross_entropy(x, CLASSES, y[0].abs(), ignore_index=4, reduction=r, label_smoothing=0.2),
    lambda x, y, r: F.cross_entropy(x.T[None], CLASSES[None], reduction=r),
    lambda x, y, r: F.cross_entropy(x, y.softmax(1), y[0].abs(), reduction=r, label_smoothing=0.2),
    lambda x, y, r: F.cross_entropy(x, CLASSES * 0 - 100, reduction=r),
    lambda x, y, r: F.multi_margin_loss(x, CLASSES, 2, 0.5, y[0], reduction=r),
    lambda x, y, r: F.multilabel_margin_loss(x, y.long().clamp(-1, 4), reduction=r),
    lambda x, y, r: F.multilabel_soft_margin_loss(x, y.sigmoid(), reduction=r),
)
@reductions
@pytest.mark.filterwarnings("ignore:reduction")
def test_losses(function, reduction):
    check(function, sample(4, 5), sample(4, 5, seed=1), reduction)


@cases(
    lambda x, y, r: F.ctc_loss(x, y, [6, 4, 2], [3, 0, 3], reduction=r),
    lambda x, y, r: F.ctc_loss(x, y.flatten()[:6], y[0] + 2, y[1], reduction=r, zero_infinity=True),
    lambda x, y, r: F.ctc_loss(x[:, 0], y[0], torch.tensor(6), torch.tensor(3), reduction=r),
)
@reductions
def test_ctc(function, reduction):
    check(function, sample(6, 3, 4).log_softmax(2), torch.tensor([[1, 1, 2], [3, 2, 1], [2, 2, 2]]), reduction)


@cases(
    lambda x, y: (F.cosine_similarity(x, y), F.cosine_similarity(x * 0, y[:1], 0), F.pairwise_distance(x, y, 1.5)),
    lambda x, y: (torch.cdist(x, y[:3]), torch.cdist(x[None], x, float("inf")), F.pdist(x, 1), x.dist(y, 3)),
    lambda x, y: torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist"),
    lambda x, y: (torch._weight_norm(x, y[:, :1].clone(), 0), torch._weight_norm(x, y[0, 0], -1), x.renorm(2, 1, 7)),
    lambda x, y: (torch.norm_except_dim(x, 1, 1), torch.norm_except_dim(x[0], 2, 0)),
    lambda x, y: F.embedding(CLASSES % 4, x, max_norm=7),
)
def test_distances(function):
    check(function, sample(4, 5), sample(4, 5, seed=1))


@cases(
    lambda x: F.cross_entropy(x, CLASSES + 1),
    lambda x: F.cross_entropy(x, CLASSES[:3]),
    lambda x: F.cross_entropy(x, CLASSES.float()),
    lambda x: F.nll_loss(x, CLASSES, x[0, :3]),
    lambda x: F.binary_cross_entropy(x, x.sigmoid()),
    lambda x: F.mse_loss(x.long(), x.long()),
    lambda x: F.huber_loss(x, x, delta=0),
    lambda x: F.multi_margin_loss(x, CLASSES - 1),
    lambda x: F.ctc_loss(x[:, None], CLASSES[None], [5], [2]),
    lambda x: torch.cdist(x, x.T),
)
def test_errors(function):
    check_raises(function, sample(4, 5))
