"""Decodes bytecode into `Step`s, which describe what each instruction may access, the same in every Python version."""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import Any, NamedTuple

_VERSION = sys.version_info[:2]

# By the name of an instruction: the method of `accesses.Accesses` that follows it, and how many operands it has.
_ACTIONS = {
    name: (action, count)
    for action, count, names in (
        ("load_global", 0, "LOAD_GLOBAL LOAD_NAME"),
        ("store_global", 0, "STORE_GLOBAL DELETE_GLOBAL"),
        ("load_cell", 0, "LOAD_DEREF"),
        ("store_cell", 0, "STORE_DEREF DELETE_DEREF"),
        ("load_attribute", 1, "LOAD_ATTR LOAD_METHOD IMPORT_FROM"),
        ("load_inherited", 3, "LOAD_SUPER_ATTR"),
        ("store_attribute", 1, "STORE_ATTR DELETE_ATTR"),
        ("load_item", 2, "BINARY_SUBSCR"),
        ("load_slice", 3, "BINARY_SLICE"),
        ("store_item", 2, "STORE_SUBSCR"),
        ("delete_item", 2, "DELETE_SUBSCR"),
        ("store_slice", 3, "STORE_SLICE"),
        ("contains", 2, "CONTAINS_OP"),
        ("measure", 1, "TO_BOOL UNARY_NOT GET_LEN JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP"),
        ("iterate", 1, "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE"),
        ("merge", 1, "DICT_UPDATE DICT_MERGE"),
        ("compute", 1, "UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT FORMAT_SIMPLE CONVERT_VALUE"),
        ("compute", 2, "COMPARE_OP FORMAT_WITH_SPEC MATCH_KEYS"),
        ("compare_identity", 2, "IS_OP"),
        ("match_class", 3, "MATCH_CLASS"),
    )
    for name in names.split()
}
# How many stack slots a call has besides its arguments: the callee, a slot for `self`, and a tuple of keywords.
_CALLS = {"CALL_FUNCTION": 1, "CALL_FUNCTION_KW": 2, "CALL_METHOD": 2, "CALL": 2, "CALL_KW": 3}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ALWAYS_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}


class Step(NamedTuple):
    action: str
    operands: int
    depth: int  # of the value stack, for the versions of Python that do not store it
    argument: Any  # a name; for a cell its name and slot; for a call its keywords, or None if they are on the stack
    is_update: bool  # whether it stores what an operator has just computed, as in `count += 1`


def _is_arithmetic(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    is_subscript = name in ("BINARY_SUBSCR", "BINARY_SLICE") or instruction.argrepr == "[]"
    return name.startswith(("BINARY_", "INPLACE_")) and not is_subscript


def _action_of(instruction: dis.Instruction) -> tuple[str, int] | None:
    name, argument = instruction.opname, instruction.arg or 0
    if name in _ACTIONS:
        return _ACTIONS[name]
    if name in _CALLS:
        return "call", argument + _CALLS[name]
    if name == "CALL_FUNCTION_EX":
        return "call_unpacked", 4 if _VERSION >= (3, 14) else 2 + (argument & 1) + (_VERSION == (3, 13))
    if name == "FORMAT_VALUE":
        return "compute", 2 if argument & 4 else 1
    if name == "CALL_INTRINSIC_1" and instruction.argrepr == "INTRINSIC_UNARY_POSITIVE":
        return "compute", 1
    if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")):
        return "measure", 1
    if _is_arithmetic(instruction):
        return "compute_in_place" if name.startswith("INPLACE_") or "=" in instruction.argrepr else "combine", 2
    return ("load_item", 2) if name == "BINARY_OP" else None


def _stack_depths(code: CodeType, instructions: list[dis.Instruction]) -> dict[int, int]:
    """How deep the stack is before each instruction that can be reached."""
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    handlers: list[Any] = getattr(dis.Bytecode(code), "exception_entries", [])
    pending = [(0, 0), *((places[entry.target], entry.depth + entry.lasti + 1) for entry in handlers)]
    depths: dict[int, int] = {}
    while pending:
        place, depth = pending.pop()
        instruction = instructions[place]
        if instruction.offset in depths:
            continue
        depths[instruction.offset] = depth
        opcode, argument = instruction.opcode, instruction.arg
        if opcode in dis.hasjrel:
            pending.append((places[instruction.argval], depth + dis.stack_effect(opcode, argument, jump=True)))
        if instruction.opname == "RETURN_GENERATOR":  # it resumes with the value that was sent
            pending.append((place + 1, depth + 1))
        elif instruction.opname not in _ENDS | _ALWAYS_JUMPS and place + 1 < len(instructions):
            pending.append((place + 1, depth + dis.stack_effect(opcode, argument, jump=False)))
    return depths


def _follows_arithmetic(instructions: list[dis.Instruction], place: int) -> bool:
    """Whether the store follows an arithmetic instruction, with only the loading of its target in between."""
    has_target = instructions[place].opname in ("STORE_ATTR", "STORE_SUBSCR")
    between = ("EXTENDED_ARG", "SWAP", "ROT_", "LOAD_") if has_target else ("EXTENDED_ARG",)
    place -= 1
    while place > 0 and instructions[place].opname.startswith(between):
        place -= 1
    return _is_arithmetic(instructions[place])


@functools.lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> dict[int, Step]:
    """The code's steps, keyed by the offset at which the interpreter reports each instruction."""
    instructions = list(dis.get_instructions(code))
    depths = _stack_depths(code, instructions) if (3, 12) <= _VERSION < (3, 14) else {}
    steps, prefix, keywords = {}, None, ()
    for place, instruction in enumerate(instructions):
        name, argument = instruction.opname, instruction.argval
        if name == "EXTENDED_ARG":
            prefix = instruction.offset if prefix is None else prefix
            continue
        # Before 3.12, an instruction is reported at the offset of its first EXTENDED_ARG prefix.
        offset, prefix = instruction.offset if prefix is None or _VERSION >= (3, 12) else prefix, None
        if name == "KW_NAMES":
            keywords = code.co_consts[instruction.arg or 0]
        action = _action_of(instruction)
        if action is None or (name.endswith("_DEREF") and argument not in code.co_freevars):
            continue
        if name.endswith("_DEREF"):
            argument = argument, (instruction.arg or 0) + (code.co_nlocals if _VERSION < (3, 11) else 0)
        elif name in _CALLS:
            argument, keywords = None if name.endswith("_KW") else keywords, ()
        is_update = name.startswith("STORE_") and _follows_arithmetic(instructions, place)
        steps[offset] = Step(*action, depths.get(instruction.offset, 0), argument, is_update)
    return steps
