"""Programs in our own format that fuzzing has shown to need care."""

import pickle
import signal
import subprocess
import sys

import pytest
import torch
from archive_support import handwritten, load, records_of, zipped
from reloading import saved
from test_classes import named_tuples
from test_statements import copies

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")

RECORD = "rushlight/program.pkl"


def changed(function, change):
    """The function's archive, with `change` applied to each tuple of its program from the inside out."""

    def visit(part):
        return change(tuple(map(visit, part))) if isinstance(part, tuple) else part

    records = records_of(saved(jit.script(function))[0])
    program = pickle.loads(records[RECORD])
    assert visit(program) != program
    return zipped(records | {RECORD: pickle.dumps(visit(program), protocol=2)})


def is_instruction(record):
    return isinstance(record, tuple) and len(record) == 10 and isinstance(record[0], str)


def with_item(record, index, item):
    return (*record[:index], item, *record[index + 1 :])


def test_named_tuples_with_bases_are_saved_again_and_again():
    module = jit.script(named_tuples)
    expected = repr(module(3))
    for _ in range(3):
        module = load(module.save_to_buffer())
        assert repr(module(3)) == expected


def test_a_container_that_holds_its_own_kind_is_saved_again_with_no_torch(tmp_path):
    jit.script(copies).save(tmp_path / "m.pt")
    script = "import sys, rushlight; rushlight.load(sys.argv[1]).save(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.pt"], capture_output=True, check=True, timeout=120)
    assert jit.load(tmp_path / "m.pt")(3) == copies(3)


def examines_shared_containers(n):
    part = (n, n)
    for _ in range(12):
        part = [(part, part), {"a": part, "b": part}, part, part]
    return isinstance(part, list)


def chooses_shared_tuples(n):
    part = (n, n)
    for _ in range(14):
        part = (part, part, part, part, part, part)
    chosen = part if n > 0 else None
    return chosen is None


@pytest.mark.parametrize("function", [examines_shared_containers, chooses_shared_tuples])
def test_shared_containers_that_stand_for_billions_are_saved(function, tmp_path):
    with pytest.warns(UserWarning, match="the same containers too many times"):
        jit.script(function).save(tmp_path / "m.pt")
    assert jit.load(tmp_path / "m.pt")(3) is function(3)


def repeats_one_pair(n: int):
    pairs = [(1, 2)] * 100_000
    return len(pairs) + n


def test_a_long_list_of_one_tuple_stays_portable(tmp_path):
    jit.script(repeats_one_pair).save(tmp_path / "m.pt")
    assert torch.jit.load(tmp_path / "m.pt")(3) == 100_003


class Box:
    def __init__(self):
        self.item = 1

    def __len__(self):
        return 1


def boxes(n):
    return len(Box()) in {n}, Box


def is_box(record):
    return record[:1] == ("class",) and record[1].endswith("Box")


def box_itself():
    objects = pickle.loads(records_of(saved(jit.script(boxes))[0])[RECORD])[1]
    return "object", next(index for index, record in enumerate(objects) if is_box(record))


@pytest.mark.parametrize(
    "change",
    [
        lambda record: with_item(record, 11, box_itself()),
        lambda record: with_item(record, 3, (("__init__", box_itself()),)),
        lambda record: with_item(record, 3, (("__len__", ("operator", ("aten::len", False, 0))),)),
    ],
    ids=["constructor", "initializer", "operator"],
)
def test_recursion_through_no_function(change):
    module = load(changed(boxes, lambda record: change(record) if is_box(record) else record))
    with pytest.raises(RecursionError):
        module(1)


def searches(n):
    return any(map(callable, Box())), {n}, Box


def test_an_endless_search_through_no_function_can_be_stopped():
    def stop(*_):
        raise TimeoutError

    endless = (("__getitem__", ("error_type", "ValueError")),)
    module = load(changed(searches, lambda record: with_item(record, 3, endless) if is_box(record) else record))
    previous = signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeoutError):
            module(1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def captures(n):
    def again(k):
        return n if k in {0} else again(k - 1)

    return again(2)


def test_a_closure_over_what_is_no_variable():
    def change(record):
        is_closure = is_instruction(record) and record[0] == "Closure"
        return with_item(record, 1, (0,) * len(record[1])) if is_closure else record

    with pytest.raises(RuntimeError, match="no variable"):
        load(changed(captures, change))(1)


def test_values_may_have_any_numbers():
    def spread(numbers):
        return tuple(number << 40 for number in numbers)

    def change(record):
        if is_instruction(record):
            return record[0], spread(record[1]), spread(record[2]), *record[3:]
        is_block = len(record) == 2 and isinstance(record[1], tuple) and any(map(is_instruction, record[1]))
        return (spread(record[0]), record[1]) if is_block else record

    assert load(changed(captures, change))(7) == 7


def has_defaults(n, m=2):
    def inner(k=3):
        return k

    return {n, m, inner()}, Box(), named_tuples(n)


@pytest.mark.parametrize(
    ("tag", "index", "item", "cause"),
    [
        ("function", 3, (), "wrong number of defaults"),
        ("Closure", 1, (), "wrong number of defaults"),
        ("tuple_type", 3, (1, 2, 3), "too many defaults"),
        ("instance", 2, ((),), "wrong size"),
        *[("class", index, ((),), "wrong size") for index in (3, 4, 5, 6, 7, 10)],
    ],
)
def test_a_record_that_lacks_a_part(tag, index, item, cause):
    archive = changed(has_defaults, lambda record: with_item(record, index, item) if record[:1] == (tag,) else record)
    with pytest.raises(RuntimeError, match=f"malformed.*{cause}"):
        load(archive)


TRANSLATED = ["RaiseException", "CallUnpacked", "generator", "StoreCell", "CheckBound", "hasattr", "getattr"]
TRANSLATED += ["isinstance", "fork", "wait", "Enter"]
OTHERS = ["aten.__is__", "aten.__isnot__", "aten.wait", "aten.set_grad_enabled", "static.choose", "static.stream"]


@pytest.mark.parametrize("name", [f"prim.{name}" for name in TRANSLATED] + OTHERS)
def test_a_call_with_too_few_arguments_is_saved_as_it_is(name):
    takes_one = name.partition(".")[2] in ("RaiseException", "fork", "wait", "Enter", "set_grad_enabled")
    for arguments in ("",) if takes_one else ("", "x", "self"):
        body = ["def forward(self: __torch__.M, x: Tensor) -> Any:", f"  return ops.{name}({arguments})"]
        holder = jit.script(torch.nn.Sequential(load(handwritten(body))))
        with pytest.raises((TypeError, jit.Error), match=name.partition(".")[2]):
            load(holder.save_to_buffer())(torch.ones(1))


@pytest.mark.parametrize("name", ["", "x", "len"])
def test_an_operator_with_no_namespace(name):
    archive = changed(boxes, lambda record: (name, *record[1:]) if record[:1] == ("aten::len",) else record)
    with pytest.raises(RuntimeError, match=r"malformed.*no operator"):
        load(archive)


def test_a_variable_that_no_branch_gives_a_value_is_saved_as_an_error():
    body = [
        "def forward(self: __torch__.M, n: int) -> bool:",
        "  unused = uninitialized(bool)",
        "  if torch.gt(n, 1):",
        "    is_known = True",
        "  else:",
        "    is_known, flag = False, unused",
        "  if is_known:",
        "    result = flag",
        "  else:",
        "    result = True",
        "  return result",
    ]
    again = load(jit.script(torch.nn.Sequential(load(handwritten(body)))).save_to_buffer())
    assert again(0) is True
    with pytest.raises(UnboundLocalError):
        again(2)
