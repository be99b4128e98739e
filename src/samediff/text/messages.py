"""Checks the messages of a chat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.text.tokenizer import check_text

Message = Mapping[str, Any]
# Templates build control tokens from a role, as in "<|" + role + "|>", so it cannot be any text.
ROLES = ("system", "developer", "user", "assistant", "tool")
_DEEPEST = 32


def checked_messages(messages: object) -> list[Message]:
    """Copies that hold only JSON's types, since a template can call the methods of what it gets."""
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes):
        raise ArgumentError(f"a chat must be a list of messages, got {type(messages).__name__}")
    if not messages:
        raise ArgumentError("a chat must have at least one message")
    return [_message(x, f"messages[{i}]") for i, x in enumerate(messages)]


def _message(message: object, what: str) -> Message:
    if not isinstance(message, Mapping):
        raise ArgumentError(
            f"{what} must be a dict with 'role' and 'content', got {type(message).__name__}"
        )
    if "role" not in message:
        raise ArgumentError(f"{what} has no 'role'")
    if not isinstance(role := message["role"], str) or role not in ROLES:
        raise ArgumentError(f"{what} has the role {role!r:.40}; the roles are {', '.join(ROLES)}")
    content = message.get("content")
    if content is None:
        if not message.get("tool_calls"):
            raise ArgumentError(f"{what} has no 'content'")
        content = ""
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(x["text"] for x in content)
    check_text(content, f"the content of {what}")
    copy: Message = _plain({**message, "content": content}, what, _DEEPEST)
    return copy


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _plain(value: Any, what: str, depth: int) -> Any:
    if not depth:
        raise ArgumentError(f"{what} is nested too deeply")
    if isinstance(value, Mapping):
        return {_plain(str(k), what, depth): _plain(x, what, depth - 1) for k, x in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(x, what, depth - 1) for x in value]
    if isinstance(value, str):
        check_text(value, what)
        return str.__str__(value)
    if value is None or isinstance(value, int | float):
        return value
    raise ArgumentError(f"{what} holds a {type(value).__name__}, which is not a JSON value")
