"""How tensors, streams, gradients, errors and files pass between PyTorch's GPU and ours."""

import copy
import gc
import io
import pickle
import threading

import pytest
import simulator
import torch
import torch.nn.functional as F
from gpu_support import check, counting, from_gpu, needs_simulator, on, warm_counts
from support import assert_same
from torch import nn
from torch.utils.checkpoint import checkpoint

import rushlight as jit


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(*layers)


def saved(module):
    jit.save(module, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_arguments_and_results_share_their_memory():
    x = torch.zeros(4, 6).cuda()
    row = jit.script(lambda x: x.add_(1)[2])(x)
    assert row.data_ptr() == x[2].data_ptr()
    assert_same(from_gpu(x), torch.ones(4, 6))


def test_a_result_is_from_pytorchs_allocator():
    result = jit.script(lambda x: x + 1)(torch.zeros(4).cuda())
    assert result.untyped_storage().resizable()


def test_tensors_move_inside_a_call():
    def there_and_back(x, scale):
        y = (x.cuda() * scale + torch.arange(3, device="cuda")).cumsum(0)
        return y.cpu() + x, y.to("cpu", torch.int64), y.is_cuda, str(y.device), y.sum().item(), y.tolist()

    compiled = jit.script(there_and_back)
    for i in range(4):
        args = torch.full((3,), i + 1.0), torch.tensor(2.0 + i)
        assert_same(compiled(*args), there_and_back(*args))


def test_indices_may_be_on_the_cpu():
    x, index = torch.randn(5, 3), torch.tensor([4, 0])
    assert_same(from_gpu(jit.script(lambda x, i: x[i] + x[[1, 2]])(x.cuda(), index)), x[index] + x[[1, 2]])


def test_tensors_on_different_devices_are_refused():
    with pytest.raises(RuntimeError, match="same device"):
        jit.script(lambda x, y: x + y)(torch.ones(3).cuda(), torch.ones(3))


def test_one_function_serves_the_cpu_and_the_gpu():
    compiled, x = jit.script(lambda x: x * 2 + x.new_ones(3)), torch.randn(3)
    for device in ["cpu"] * 3 + ["cuda"] * 3 + ["cpu", "cuda"]:
        assert_same(compiled(x.to(device)), (x * 2 + 1).to(device))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_the_current_device_is_followed():
    compiled = jit.script(lambda x: torch.ones(2, device="cuda") + x.cuda())
    for index in [0] * 4 + [1] * 4 + [0]:
        with torch.cuda.device(index):
            assert_same(compiled(torch.ones(2)), torch.full((2,), 2.0, device=f"cuda:{index}"))


def test_work_goes_in_the_current_stream():
    compiled, streams = jit.script(lambda x: (x @ x).relu() + 1), [torch.cuda.Stream(), torch.cuda.Stream()]
    for i in range(12):
        with torch.cuda.stream(streams[i % 2]):
            assert compiled(torch.eye(64, device="cuda") * i).max().item() == i * i + 1


def test_threads_have_streams_of_their_own():
    model, x = network().eval(), torch.randn(1, 3, 8, 8)
    expected, frozen, results = model(x).detach(), jit.freeze(jit.script(model.cuda())), []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            results.extend(frozen(x.cuda()).cpu() for _ in range(8))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert_same(results, [expected] * 24)


@pytest.mark.parametrize("index", [5, -6, 1 << 40])
def test_a_failed_index_check_raises_and_changes_nothing(index):
    compiled, table = jit.script(lambda table, i: table.index_put_((i,), table[i] + 1)), torch.zeros(5, 4).cuda()
    for _ in range(4):
        compiled(table, torch.tensor([1]).cuda())
    with pytest.raises(IndexError, match="out of"):
        compiled(table, torch.tensor([index]).cuda())
    assert compiled(table, torch.tensor([1]).cuda()).sum(1).tolist() == [0, 20, 0, 0, 0]


def test_branches_and_sizes_that_depend_on_data():
    def halve(x):
        while x.abs().max() > 1:
            x = x / 2
        return x[x > 0], x.nonzero()

    check(halve, torch.randn(6, 7) * 9, strides=False)


def test_pytorch_takes_gradients_through_a_call():
    model, x = network(), torch.randn(4, 3, 8, 8, requires_grad=True)
    moved, on_gpu = copy.deepcopy(model).cuda(), on("cuda", x)
    compiled = jit.script(moved)
    for _ in range(3):
        model(x).square().sum().backward()
        compiled(on_gpu).square().sum().backward()
    for pick in (lambda m, x: [x.grad, m[0].weight.grad, m[5].bias.grad], lambda m, _: list(m.buffers())):
        torch.testing.assert_close(from_gpu(pick(moved, on_gpu)), pick(model, x), rtol=1e-3, atol=1e-4)


def test_gradients_pass_between_devices_and_through_python():
    @jit.ignore
    def in_python(x):
        return x.sin()

    def mixed(x):
        y = x.cuda().exp()
        return (in_python(y * 2) * y).cpu().sum()

    x = torch.randn(5, requires_grad=True)
    assert_same(torch.autograd.grad(jit.script(mixed)(x), x), torch.autograd.grad(mixed(x), x))


def test_a_checkpoint_draws_the_same_numbers_again():
    x = torch.ones(200, device="cuda", requires_grad=True)
    result = jit.script(lambda x: checkpoint(lambda x: F.dropout(x * x), x, use_reentrant=False))(x)
    assert_same(torch.autograd.grad(result.sum(), x)[0], 2 * result.detach())


def test_memory_that_a_backward_pass_needs_cannot_be_taken_unnoticed():
    x, y = torch.ones(50, device="cuda", requires_grad=True), torch.ones(50, device="cuda")
    result = jit.script(lambda x, y: (x * y).sum())(x, y)
    y.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="modified"):
        result.backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("finish", [lambda m: m, jit.freeze, jit.optimize_for_inference])
@pytest.mark.parametrize("traces", [False, True])
@torch.no_grad()
def test_a_module_on_a_gpu_is_saved_loaded_and_copied(traces, finish):
    model, x = network().eval(), torch.randn(2, 3, 8, 8)
    expected = model(x)
    module = finish(jit.trace(model.cuda(), x.cuda()) if traces else jit.script(model.cuda()))
    loaded = jit.load(saved(module), map_location="cuda")
    others = copy.deepcopy(loaded), pickle.loads(pickle.dumps(module)), torch.jit.load(saved(module))
    with torch.jit.optimized_execution(False):
        for each in (module, loaded, *others):
            assert_same(from_gpu(each(x.cuda())), expected)
    assert_same(jit.load(saved(loaded))(x), expected)


@torch.no_grad()
def test_a_module_moves_with_to():
    model, x = network().eval(), torch.randn(2, 3, 8, 8)
    expected = model(x)
    for module in (jit.load(saved(jit.script(model))), jit.script(model)):
        for device in ("cuda", "cpu", "cuda"):
            assert_same(module.to(device)(x.to(device)).cpu(), expected)


class NamesItsDevice(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(3))

    def forward(self, x):
        return x.cuda() * self.weight + x.to("cuda") + torch.ones(3, device="cuda")


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_device_in_an_archives_code_is_where_it_was_loaded(device):
    archive = io.BytesIO(torch.jit.script(NamesItsDevice()).save_to_buffer())
    assert_same(jit.load(archive, map_location=device)(torch.ones(3)).detach(), torch.full((3,), 3.0, device=device))


def test_explain_times_each_launch():
    report = jit.explain(jit.script(lambda x: (x @ x).tanh()), torch.randn(64, 64).cuda())
    assert len(report.kernels) == 2
    assert all(kernel.seconds > 0 for kernel in report.kernels)


def test_verify_and_time_work_with_random_numbers(capsys):
    model = jit.traced(nn.Sequential(nn.Linear(8, 8), nn.Dropout()).cuda(), verify=True, time=True, trace_name="net")
    assert all(model(torch.randn(4, 8).cuda()).is_cuda for _ in range(3))
    assert capsys.readouterr().out.count("net: ") == 3


def test_it_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CUDA", "0")
    compiled, x = jit.script(lambda x: x.cuda() + 1), torch.ones(3)
    for given in (x, x.cuda()):
        with pytest.raises(jit.Error, match="RUSHLIGHT_STRICT"):
            compiled(given)
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.warns(RuntimeWarning):
        assert_same(from_gpu((compiled(x), compiled(x.cuda()))), (x + 1, x + 1))


def test_a_full_gpu_raises_pytorchs_error():
    with pytest.raises(RuntimeError, match="out of memory"):
        jit.script(lambda x: x.expand(1 << 40) + 1)(torch.ones(1).cuda())
    check(lambda x: x + 1, torch.ones(3))


@needs_simulator
def test_memory_is_given_back():
    def use():
        frozen = jit.freeze(jit.script(network().eval().cuda()))
        for size in (1, 1, 1, 1, 2, 3):
            frozen(torch.randn(size, 3, 8, 8).cuda())

    held = []
    for _ in range(3):
        use()
        gc.collect()
        jit.script(lambda x: x + 1)(torch.ones(1).cuda())
        held.append(simulator.number("allocated").value)
    assert held[2] == held[1]


@needs_simulator
def test_a_graph_follows_arguments_that_move():
    def chain(x, w):
        return ((((x.relu() @ w).tanh() @ w).softmax(1) @ w).sin() @ w).cos()

    compiled = jit.script(chain)
    xs, w = [torch.randn(40, 40) for _ in range(12)], torch.randn(40, 40)
    on_gpu, w_on_gpu = on("cuda", (xs, w))
    with counting() as counts:
        results = [compiled(x, w_on_gpu) for x in on_gpu]
    assert counts["graphs"] == 1
    # The chain magnifies rounding, so float32 on the CPU is too far from the truth to compare with.
    assert_same(from_gpu(results), [chain(x.double(), w.double()).float() for x in xs])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c, n: c[0].view(n - 1).add_(5),
        lambda x, c, n: (c[0].expand(n), torch.broadcast_tensors(x, c[0])[1], c.add_(1)),
        lambda x, c, n: torch.atleast_1d(x, c[0])[1].add_(5),
        lambda x, c, n: (torch.arange(n), torch.linspace(x[0], x[1], 2), c[0].repeat(n), c.view(n), torch.zeros(n)),
        lambda x, c, n: (c.cuda(0), torch.ones(1, device=x.get_device()), c.to(torch.device(0)), c.to(0, torch.int8)),
        lambda x, c, n: (
            (c * 1j).cuda(),
            (c * 1j).cuda("cuda:0"),
            (x * 1j).cpu(),
            (c * 1j).to(x * 1j),
            (x * 1j).to(c)[:0],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_each_result_is_where_eager_puts_it(function):
    outcomes = []
    for each in (jit.script(function), function):
        args = torch.arange(2.0).cuda(), torch.ones(2), torch.tensor(2).cuda()
        outcomes.append((each(*args), args))
    assert_same(*outcomes, strides=False)


def test_a_trace_keeps_the_device_that_a_legacy_type_names():
    def retyped(x, c):
        return (
            c.type(torch.cuda.LongTensor),
            x.type("torch.LongTensor"),
            c.type(x.type()),
            torch.cuda.FloatTensor(2).zero_(),
        )

    args = torch.ones(2).cuda(), torch.ones(2)
    assert_same(jit.trace(retyped, args)(*args), retyped(*args))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_trace_does_not_forget_which_gpu_is_current():
    def on_second(x):
        with torch.cuda.device(1):
            return x.cuda()

    def beside(x):
        with torch.cuda.device_of(x):
            return x + 1

    x = torch.ones(2)
    with pytest.raises(jit.Error, match="changes the current GPU"):
        jit.trace(on_second, x)
    assert_same(jit.trace(beside, x.cuda())(x.cuda()), beside(x.cuda()))
    compiled = jit.compile(lambda x: x.to(torch.cuda.current_device()))
    for index in (0, 0, 1, 1, 0):
        with torch.cuda.device(index):
            assert compiled(x).get_device() == index


def test_a_fused_optimizer_counts_on_the_gpu():
    weight = nn.Parameter(torch.ones(3).cuda())
    weight.grad, optimizer = torch.ones(3).cuda(), torch.optim.Adam([weight], fused=True)
    jit.script(lambda optimizer: optimizer.step())(optimizer)
    assert_same(optimizer.state[weight]["step"], torch.tensor(1.0).cuda())


def test_onnx_asks_for_the_cpu(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(jit.Error, match="works on the CPU"):
        jit.export_onnx(jit.script(nn.Linear(2, 2).cuda()), torch.ones(2).cuda(), tmp_path / "model.onnx")


@needs_simulator
def test_nothing_is_captured_while_other_threads_may_wait_for_the_gpu():
    compiled, x, done = jit.script(lambda x: (x @ x).cos()), torch.randn(48, 48).cuda(), threading.Event()
    (other := threading.Thread(target=done.wait)).start()
    launches = [warm_counts(lambda: compiled(x))["launches"]]
    done.set()
    other.join()
    assert [*launches, warm_counts(lambda: compiled(x))["launches"]] == [2, 1]


@pytest.mark.skipif(simulator.is_running(), reason="the simulator lacks PyTorch's graphs")
@torch.no_grad()
def test_a_call_can_be_captured_in_a_graph_of_the_users():
    model, x = network().eval(), torch.randn(1, 3, 8, 8)
    expected, frozen, fixed = model(x), jit.freeze(jit.script(model.cuda())), torch.zeros_like(x).cuda()
    for _ in range(3):
        frozen(fixed)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = frozen(fixed)
    fixed.copy_(x)
    graph.replay()
    assert_same(from_gpu(result), expected)
