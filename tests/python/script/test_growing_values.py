"""Dicts, sets and text that change a little at a time, against CPython."""

import random

import pytest

import rushlight as jit


def edit_dict(steps: list[tuple[int, int]]):
    table, seen = {}, []
    for action, key in steps:
        if action < 3:
            table[key] = len(seen)
        elif action < 5:
            seen.append(table.pop(key, None))
        elif action == 5 and table:
            seen.append(table.popitem())
        elif table:
            first = next(iter(table))
            del table[first]
            seen.append(first)
        seen.append((len(table), table.get(key), list(table.items()) if key % 16 == 0 else key in table))
    return seen, table, list(reversed(table)), dict(table) == table


@pytest.mark.parametrize("keys", [5, 60, 2000])
def test_a_dict_keeps_its_order_through_deletions(keys):
    draw = random.Random(keys)
    steps = [(draw.randrange(7 if i % 1000 > 400 else 3), draw.randrange(keys)) for i in range(2900)]
    assert repr(jit.script(edit_dict)(steps)) == repr(edit_dict(steps))


def test_a_set_gives_each_member_once():
    def drain(count: int):
        members, taken = set(range(count)), []
        while members:
            taken.append(members.pop())
            if len(taken) % 3 == 0:
                members.add(count + len(taken))
        return taken

    taken = jit.script(drain)(500)
    assert len(taken) == len(set(taken))
    assert set(taken) == {*range(500), *range(503, 501 + len(taken), 3)}


def test_appending_to_text_leaves_its_other_holders_alone():
    def build(pieces: list[str]):
        text, kept, marks = "", {}, []
        for i, piece in enumerate(pieces):
            text += piece
            marks.append((len(text), text[-1], text[i], text[i // 2 : i]))
            if i % 5 == 0:
                kept[text] = text
            if i == 7:
                text += text
        return text, kept, marks, [key in kept for key in kept]

    pieces = ["a", "bc", "d"] * 4 + ["é", "🙂x", "y"] * 9
    assert jit.script(build)(pieces) == build(pieces)
